"""Fitting the scores that read features, in one pass over a capped sample of `train`."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from uqrun.core.geometry import labels_for
from uqrun.core.prediction import Pass
from uqrun.core.task import is_known
from uqrun.data import windows
from uqrun.data.image_set import ImageSet
from uqrun.errors import Refusal
from uqrun.models.weights import State, stack
from uqrun.pipeline.plain_passes import PlainPasses
from uqrun.scores.features import FeatureScore, TrainingFeatures
from uqrun.training.trainer import Trainer

MOST_IMAGES = 20_000
LEAST_OF_EACH_CLASS = 50
MOST_MASKS = 512
MOST_CELLS = 2**18  # of feature maps, in all


@torch.no_grad()
def fit_feature_scores(
    scores: Sequence[FeatureScore], passes: PlainPasses, trainer: Trainer
) -> dict[str, State]:
    """Each score's states, stacked over the members."""
    trainer.runtime.seed(trainer.seed, "scores")
    keeps_sample = any(score.needs_sample for score in scores)
    members = _training_features(passes, trainer, keeps_sample=keeps_sample)

    def val_of(member: int) -> Iterator[tuple[Pass, Tensor]]:
        for x, labels in trainer.inputs(_capped(trainer.data.val)):
            with trainer.runtime.autocast():
                _, one = passes.of(x, member)
            yield one, labels

    return {
        score.name: stack(
            [
                score.fit_features(sums, partial(val_of, member))
                for member, sums in enumerate(members)
            ]
        )
        for score in scores
    }


def _training_features(
    passes: PlainPasses, trainer: Trainer, *, keeps_sample: bool
) -> list[TrainingFeatures]:
    """One for each member. Those with the first's features, as on a frozen backbone, share its."""
    train = _capped(windows.for_evaluation(trainer.data.train))
    classes = len(train.task.classes)
    members: list[TrainingFeatures] = []
    for x, labels in trainer.inputs(train):
        with trainer.runtime.autocast():
            of_members = passes.features_of(x)
        first = of_members[0]
        if not members:
            shared = TrainingFeatures(classes, like=first, keeps_sample=keeps_sample)
            members = [shared] * len(of_members)
        for number, features in enumerate(of_members[1:], start=1):
            if members[number] is shared and not features.equal(first):
                members[number] = copy.deepcopy(shared)

        cell_labels = labels_for(first, labels)
        chosen = _chosen_cells(cell_labels, images_in_all=len(train))
        each_once = dict(zip(members, of_members))  # shared sums are one key
        for sums, features in each_once.items():
            sums.add(features.movedim(1, -1)[chosen], cell_labels[chosen])
    if not members[0].counts.any():
        raise Refusal("No labelled pixel of train lies at the centre of a cell of the feature map.")
    return members


def _chosen_cells(labels: Tensor, images_in_all: int) -> Tensor:
    """A mask of the known ones, or of a random share of them."""
    chosen = is_known(labels)
    share = MOST_CELLS / (images_in_all * math.prod(labels.shape[1:]))
    if share < 1:
        chosen &= (torch.rand(chosen.shape) < share).to(chosen.device)
    return chosen


def _capped(images: ImageSet) -> ImageSet:
    """A random part. In classification a rare class keeps all its images."""
    order = np.random.RandomState(0).permutation(len(images))
    chosen = np.zeros(len(images), bool)
    if images.task.segmentation:
        chosen[order[:MOST_MASKS]] = True
    else:
        labels = images.entry.labels(images.indices)[order]
        of_each = max(LEAST_OF_EACH_CLASS, MOST_IMAGES // len(images.task.classes))
        for label in np.unique(labels):
            chosen[order[labels == label][:of_each]] = True
    return images if chosen.all() else images.subset(chosen)

"""Fitting the scores that read features, in one pass over a capped sample of `train`."""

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
    data = trainer.data
    trainer.runtime.seed(trainer.seed, "scores")

    def passes_over(images: ImageSet) -> Iterator[tuple[list[Pass], Tensor]]:
        for x, labels in trainer.inputs(images):
            with trainer.runtime.autocast():
                of_members = passes.of(x)
            yield of_members, labels

    def val_of(member: int) -> Iterator[tuple[Pass, Tensor]]:
        val = _capped(data.val)
        return ((of_members[member], labels) for of_members, labels in passes_over(val))

    train = _capped(windows.for_evaluation(data.train))
    new = partial(
        TrainingFeatures,
        len(data.task.classes),
        keeps_sample=any(score.needs_sample for score in scores),
    )
    members: list[TrainingFeatures] = []
    for of_members, labels in passes_over(train):
        members = members or [new(like=one.features) for one in of_members]
        cell_labels = labels_for(of_members[0].features, labels)
        chosen = is_known(cell_labels)
        share = MOST_CELLS / (len(train) * math.prod(cell_labels.shape[1:]))
        if share < 1:
            chosen &= (torch.rand(chosen.shape) < share).to(chosen.device)
        for sums, one in zip(members, of_members):
            sums.add(one.features.movedim(1, -1)[chosen], cell_labels[chosen])
    if not members[0].counts.any():
        raise Refusal("No labelled pixel of train lies at the centre of a cell of the feature map.")
    return {
        score.name: stack(
            [
                score.fit_features(sums, partial(val_of, member))
                for member, sums in enumerate(members)
            ]
        )
        for score in scores
    }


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

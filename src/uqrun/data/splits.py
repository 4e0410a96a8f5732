"""From a data set's own splits to train, val, calib and the test sets."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from uqrun.data.image_set import ImageSet

Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class Splits:
    train: ImageSet
    val: ImageSet  # picks the epoch, and fits calibrators and abstention
    calib: ImageSet  # fits conformal thresholds
    tests: dict[str, ImageSet]  # `test` comes first
    drawn_from_train: tuple[str, ...]  # the splits that share the data set's training images

    def by_name(self) -> dict[str, ImageSet]:
        return {"train": self.train, "val": self.val, "calib": self.calib, **self.tests}


@dataclass(frozen=True, kw_only=True)
class Splitting:
    held_out: Share
    test_share: Share
    split_seed: Annotated[int, Field(ge=0, lt=2**32)]

    def split(self, own: dict[str, ImageSet]) -> Splits:
        """A missing `test` or `val` is drawn from `train`. Any other name is a further test set."""
        others = dict(own)
        train = others.pop("train")
        test = others.pop("test", None)
        held_out = others.pop("val", None)
        random = np.random.RandomState(self.split_seed)
        by_class = not train.task.segmentation
        drawn = []
        if test is None:
            drawn += ["test"]
            train, test = _split_off(train, self.test_share, random, by_class=by_class)
        if held_out is None:
            drawn += ["val", "calib"]
            train, held_out = _split_off(
                train, self.held_out, random, by_class=by_class, at_least=2
            )
        calib, val = _split_off(held_out, 0.5, random, by_class=False)
        return Splits(
            train,
            val,
            calib,
            tests={"test": test, **others},
            drawn_from_train=("train", *drawn) if drawn else (),
        )


def _split_off(
    images: ImageSet,
    share: float,
    random: np.random.RandomState,
    *,
    by_class: bool,
    at_least: int = 1,
) -> tuple[ImageSet, ImageSet]:
    """The rest, and a random share. That is the images with the highest priorities."""
    priorities = random.random_sample(len(images))
    if by_class:
        priorities = _spread_within_classes(priorities, images.entry.labels(images.indices), random)
    priorities = _lowest_of_each_group(
        priorities, groups=images.identities
    )  # equal images stay together

    wanted = math.ceil(share * len(images) - 1e-9)  # so that 0.1 * 30 is not rounded up to 4
    wanted = min(max(wanted, at_least), len(images))
    lowest_drawn = np.sort(priorities)[-wanted]
    drawn = (priorities >= lowest_drawn) & (priorities > 0)
    return images.subset(~drawn), images.subset(drawn)


def _spread_within_classes(
    priorities: np.ndarray, labels: np.ndarray, random: np.random.RandomState
) -> np.ndarray:
    """Priorities that are even within each class, so that every class gives about the same share.

    One image of each class gets 0, and so is never drawn.
    """
    order = np.lexsort((priorities, labels))
    _, class_starts, class_sizes = np.unique(labels[order], return_index=True, return_counts=True)
    rank_in_class = np.arange(len(priorities)) - np.repeat(class_starts, class_sizes)
    jitter = random.random_sample(len(priorities))
    even = (rank_in_class + jitter) / np.repeat(class_sizes, class_sizes)
    spread = np.empty_like(priorities)
    spread[order] = np.where(rank_in_class > 0, even, 0)
    return spread


def _lowest_of_each_group(priorities: np.ndarray, groups: np.ndarray) -> np.ndarray:
    distinct, group_of_image = np.unique(groups, return_inverse=True)
    lowest = np.ones(len(distinct))
    np.minimum.at(lowest, group_of_image, priorities)
    return lowest[group_of_image]

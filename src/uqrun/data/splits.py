"""From a data set's own splits to train, val, calib and the test sets."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from uqrun.data.groups import HOW_TO_REGROUP, inseparable
from uqrun.data.image_set import ImageSet
from uqrun.errors import Refusal

Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class Splits:
    train: ImageSet
    val: ImageSet  # picks the epoch, and fits calibrators
    calib: ImageSet  # fits the thresholds that come with a guarantee
    tests: dict[str, ImageSet]  # `test` comes first
    drawn_from_train: tuple[str, ...]  # the splits that share the data set's training images

    def by_name(self) -> dict[str, ImageSet]:
        return {"train": self.train, "val": self.val, "calib": self.calib, **self.tests}

    def require(self, split: str, user: str) -> ImageSet:
        """A split that the data of given weights may lack."""
        images = self.by_name()[split]
        if not images.class_counts.any():
            raise Refusal(
                f"{user} needs labelled images in the {split} split, and the data has none. "
                f"Put some in a {'train' if split == 'train' else 'val'} split."
            )
        return images


@dataclass(frozen=True, kw_only=True)
class Splitting:
    held_out: Share
    test_share: Share
    split_seed: Annotated[int, Field(ge=0, lt=2**32)]

    def split(self, own: dict[str, ImageSet]) -> Splits:
        """A missing `test` or `val` is drawn from `train`. Any other name is a further test set.

        Without `train`, which only given weights can do, `train`, `val` and `calib` may be empty.
        """
        others = dict(own)
        test = others.pop("test", None)
        held_out = others.pop("val", None)
        random = np.random.RandomState(self.split_seed)
        drawn = []
        if "train" in others:
            train = others.pop("train")
            by_class = not train.task.segmentation
            if test is None:
                drawn += ["test"]
                train, test = _split_off(train, self.test_share, random, by_class=by_class)
            if held_out is None:
                drawn += ["val", "calib"]
                train, held_out = _split_off(
                    train, self.held_out, random, by_class=by_class, at_least=2
                )
        else:
            assert test is not None
            train = _none_of(test)
        calib = val = _none_of(test)
        if held_out:
            calib, val = _split_off(held_out, 0.5, random, by_class=False)
        return Splits(
            train,
            val,
            calib,
            tests={"test": test, **others},
            drawn_from_train=("train", *drawn) if drawn else (),
        )


def require_groups_apart(splits: Splits) -> None:
    """`val` and `calib` are always cut between groups."""
    split_of_group: dict[str, str] = {}
    shared = {}
    for split in ("train", "val", "calib", "test"):
        for group in sorted(set(splits.by_name()[split].groups.tolist()) - {""}):
            first = split_of_group.setdefault(group, split)
            if first != split:
                shared[group] = f"{group} is in {first} and in {split}"
    if shared:
        raise Refusal(
            f"{len(shared):,} group(s) are in two splits, so the results would be too good: "
            f"{next(iter(shared.values()))}. Keep each in one, unless the groups are wrong. "
            f"{HOW_TO_REGROUP}"
        )


def _none_of(images: ImageSet) -> ImageSet:
    return images.subset(np.zeros(len(images), bool))


def _split_off(
    images: ImageSet,
    share: float,
    random: np.random.RandomState,
    *,
    by_class: bool,
    at_least: int = 1,
) -> tuple[ImageSet, ImageSet]:
    """The rest, and a random share of the images or, if they are in groups, of the groups."""
    labels = images.entry.labels(images.indices) if by_class and len(images) else None
    if images.group_numbers is None:
        priorities = _priorities(len(images), labels, random)
        priorities = _lowest_among_equals(priorities, images.identities)
        drawn = _highest(priorities, share, at_least)
        return images.subset(~drawn), images.subset(drawn)

    groups = inseparable(images.groups, images.identities)
    group_labels = None if labels is None else _rarest_of_each(labels, groups)
    priorities = _priorities(groups.max() + 1, group_labels, random)
    drawn_groups = _highest(priorities, share, at_least)
    if drawn_groups.all() or drawn_groups.sum() < at_least:
        names = ", ".join(sorted(set(images.groups.tolist()) - {""})[:5])
        raise Refusal(f"The groups ({names}) are too few to fill the splits. {HOW_TO_REGROUP}")
    drawn = drawn_groups[groups]
    return images.subset(~drawn), images.subset(drawn)


def _priorities(count: int, labels: np.ndarray | None, random: np.random.RandomState) -> np.ndarray:
    priorities = random.random_sample(count)
    return priorities if labels is None else _spread_within_classes(priorities, labels, random)


def _highest(priorities: np.ndarray, share: float, at_least: int) -> np.ndarray:
    wanted = math.ceil(share * len(priorities) - 1e-9)  # so that 0.1 * 30 is not rounded up to 4
    wanted = min(max(wanted, at_least), len(priorities))
    lowest_drawn = np.sort(priorities)[-wanted] if wanted else 1
    return (priorities >= lowest_drawn) & (priorities > 0)


def _rarest_of_each(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A group of several classes stands for the one that is scarcest in the set."""
    commonest_first = np.argsort(-np.bincount(labels)[labels], kind="stable")
    rarest = np.zeros(groups.max() + 1, labels.dtype)
    rarest[groups[commonest_first]] = labels[commonest_first]
    return rarest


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


def _lowest_among_equals(priorities: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """So that equal images stay together."""
    distinct, which = np.unique(identities, return_inverse=True)
    lowest = np.ones(len(distinct))
    np.minimum.at(lowest, which, priorities)
    return lowest[which]

"""What every data set has: its settings, and the way from its own splits to train, val, calib and the test sets."""

import logging
import math
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat

from uqrun.data.augment import Augmentation, Size
from uqrun.data.downloads import Places
from uqrun.data.image_set import ImageSet
from uqrun.errors import Refusal
from uqrun.task import MAX_CLASSES, MAX_PIXELS, Task

log = logging.getLogger(__name__)

Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass
class Found:
    """A data set's own splits. Any but `train` may be absent; those with other names are further test sets."""

    sets: dict[str, ImageSet] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)  # test sets that could not be had, and why


@dataclass(frozen=True)
class Data:
    task: Task
    augmentation: Augmentation
    train: ImageSet
    val: ImageSet
    calib: ImageSet
    tests: dict[str, ImageSet]
    missing: dict[str, str]


@dataclass(kw_only=True)
class Source(Augmentation):
    """A subclass gives `task`, which downloads nothing, and `read`."""

    size: Size
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, ...] = (0.229, 0.224, 0.225)
    held_out: Share = 0.1
    test_share: Share = 0.2
    split_seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    def task(self) -> Task:
        raise NotImplementedError

    def read(self, task: Task, places: Places) -> Found:
        raise NotImplementedError

    def describe(self, classes: list[str], size: Size | None = None, **more: Any) -> Task:
        height, width = size or self.size
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise Refusal("dataset.mean and dataset.std need one value each for grey images, or three each for RGB.")
        if height * width > MAX_PIXELS:
            raise Refusal(f"dataset.size=[{height},{width}] is past the limit of {MAX_PIXELS:,} pixels.")
        if self.crop and (self.crop[0] > height or self.crop[1] > width):
            raise Refusal(f"dataset.crop={list(self.crop)} must fit within dataset.size=[{height},{width}].")
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise Refusal(f"dataset.classes: there must be 2 to {MAX_CLASSES:,} known classes, not {len(classes):,}.")
        return Task(classes=tuple(classes), size=(height, width), mean=self.mean, std=self.std, flip=self.flip, **more)

    def load(self, task: Task, places: Places) -> Data:
        if task.note:
            log.info(task.note)
        found = self.read(task, places)
        problems = found.problems + [line for part in found.sets.values() for line in part.entry.problems]
        if problems:
            raise Refusal("\n  ".join([f"The data set has {len(problems)} problem(s):", *problems]))
        tests, random = dict(found.sets), np.random.RandomState(self.split_seed)
        train = tests.pop("train")
        if "test" not in tests:
            train, tests["test"] = _cut(train, self.test_share, random, by_class=not task.segmentation)
        if (held_out := tests.pop("val", None)) is None:
            train, held_out = _cut(train, self.held_out, random, by_class=not task.segmentation, at_least=2)
        calib, val = _cut(held_out, 0.5, random, by_class=False)
        tests = {"test": tests.pop("test"), **tests}
        for name, part in {"train": train, "val": val, "calib": calib, "test": tests["test"]}.items():
            if not part.class_counts.any():
                raise Refusal(f"The {name} split has {len(part)} images and no labelled row. Add more labelled images.")
            if absent := [task.classes[index] for index in np.flatnonzero(part.class_counts == 0)]:
                log.info("%d classes do not occur in %s: %s", len(absent), name, ", ".join(absent[:10]))
        sizes = {"train": train, "val": val, "calib": calib, **tests}
        log.info("Images: %s", ", ".join(f"{name} {len(part):,}" for name, part in sizes.items()))
        for name, cause in found.missing.items():
            log.warning("The test set %s is missing. %s", name, cause)
        return Data(task, self, train, val, calib, tests, found.missing)


def _cut(
    images: ImageSet, share: float, random: np.random.RandomState, by_class: bool, at_least: int = 1
) -> tuple[ImageSet, ImageSet]:
    """The rest, and a random share. Identical images stay together; `by_class` leaves each class one in the rest."""
    count = len(images)
    lots = random.random_sample(count)
    if by_class:
        labels = images.entry.read("labels", images.rows)
        order = np.lexsort((lots, labels))
        _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
        rank = np.arange(count) - np.repeat(starts, sizes)
        lots[order] = (rank + random.random_sample(count)) / np.repeat(sizes, sizes) * (rank > 0)
    _, twins = np.unique(images.identities, return_inverse=True)
    lowest = np.ones(count)
    np.minimum.at(lowest, twins, lots)
    lots = lowest[twins]
    taken = (lots >= np.sort(lots)[-min(count, max(at_least, math.ceil(share * count - 1e-9)))]) & (lots > 0)
    return images.subset(np.flatnonzero(~taken)), images.subset(np.flatnonzero(taken))

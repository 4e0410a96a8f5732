"""A data set: a reader, with the settings that every data set has."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from pydantic import PositiveFloat

from uqrun.core.task import MAX_CLASSES, MAX_PIXELS, Task
from uqrun.data import windows
from uqrun.data.augment import Augmentation, Size
from uqrun.data.directories import Directories
from uqrun.data.image_set import ImageSet
from uqrun.data.readers.base import Description, Reader
from uqrun.data.readers.named_test import NamedTest
from uqrun.data.splits import Splits, Splitting
from uqrun.data.survey import fitted_to
from uqrun.errors import Refusal


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    size: Size | None  # None leaves it to the reader
    mean: tuple[float, ...]
    std: tuple[PositiveFloat, ...]
    range: tuple[float, float] | None  # None takes that of the training images
    score_at: Literal["size", "labels"]
    tile: Size | None


@dataclass(frozen=True)
class Data(Splits):
    task: Task
    augmentation: Augmentation
    splitting: Splitting
    missing: dict[str, str]  # the test sets that could not be had, and why
    skipped: list[str]  # the files that `skip_bad` left out, and why
    notes: dict[str, list[str]]  # for each test set, what a reader of its figures must be told
    held_out_is_representative: bool = True

    @cached_property
    def training_windows(self) -> ImageSet:
        """What an epoch goes through. Without tiles, it is `train`."""
        if self.augmentation.crop is None:
            return windows.for_evaluation(self.train)
        return windows.for_training(self.train)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    reader: Reader
    preprocessing: Preprocessing
    augmentation: Augmentation
    splitting: Splitting
    directories: Directories
    named_tests: dict[str, NamedTest]

    def task(self, like: Task | None = None) -> Task:
        """It downloads nothing. `like` is that of given weights, whose scaling it takes."""
        if like and self.has_only_named_tests:
            description = Description(
                classes=like.classes, segmentation=like.segmentation, colors=like.colors
            )
        else:
            description = self.reader.describe()
        settings = self.preprocessing
        task = Task(
            segmentation=description.segmentation,
            classes=tuple(description.classes),
            size=settings.tile or settings.size or self.reader.default_size(),
            mean=settings.mean,
            std=settings.std,
            flip=self.augmentation.flip,
            colors=tuple(description.colors),
            note=description.note,
            score_at="labels" if settings.tile else settings.score_at,
            tiled=settings.tile is not None,
            value_range=settings.range,
        )
        _check_task(task, self.augmentation.crop)
        if like is None:
            return fitted_to(self.reader.sample_files(), task)
        return replace(
            task,
            mean=like.mean,
            std=like.std,
            value_range=settings.range or like.value_range,
            reads_as_0_1=like.reads_as_0_1,
        )

    @property
    def has_only_named_tests(self) -> bool:
        return bool(self.named_tests) and self.reader.is_absent(self.directories)


def _check_task(task: Task, crop: Size | None) -> None:
    height, width = task.size
    size = f"dataset.size=[{height},{width}]"
    if not task.mean or len(task.std) != len(task.mean):
        raise Refusal(
            "dataset.mean and dataset.std need one value each for grey images, three each for RGB, "
            "or one for each band."
        )
    if task.tiled and not task.segmentation:
        raise Refusal("dataset.tile is for segmentation. Set dataset.size.")
    if task.value_range and task.value_range[0] >= task.value_range[1]:
        raise Refusal("dataset.range must be [LOW,HIGH], with LOW below HIGH.")
    if height * width > MAX_PIXELS:
        raise Refusal(f"{size} is past the limit of {MAX_PIXELS:,} pixels.")
    if crop and any(cropped > whole for cropped, whole in zip(crop, task.size)):
        raise Refusal(f"dataset.crop={list(crop)} must fit within {size}.")
    if not 2 <= len(task.classes) <= MAX_CLASSES:
        raise Refusal(
            f"dataset.classes: there must be 2 to {MAX_CLASSES:,} known classes, "
            f"not {len(task.classes):,}."
        )

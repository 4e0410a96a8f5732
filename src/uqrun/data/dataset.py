"""A data set: a reader, with the settings that every data set has."""

import logging
import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from uqrun.core.task import MAX_CLASSES, MAX_PIXELS, Task
from uqrun.data import cache, windows
from uqrun.data.augment import Augmentation, Size
from uqrun.data.cache_entry import bytes_per_image
from uqrun.data.directories import Directories
from uqrun.data.image_set import ImageSet
from uqrun.data.memory import SplitMemory, keep_splits
from uqrun.data.readers.base import Listing, Reader
from uqrun.data.readers.named_test import NamedTest, speaking_of
from uqrun.data.screening import Screening
from uqrun.data.sources import Files
from uqrun.data.splits import Splits, Splitting, require_groups_apart
from uqrun.data.survey import fitted_to
from uqrun.data.unsplit import Given, with_usual_names
from uqrun.errors import Refusal, listed
from uqrun.storage import disk
from uqrun.storage.files import locked

log = logging.getLogger(__name__)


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

    @cached_property
    def training_windows(self) -> ImageSet:
        """What an epoch goes through. Without tiles, it is `train`."""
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

    def load(self, task: Task, given: Given | None = None) -> Data:
        """Download, decode and split. `given` stands for any weights that replace the training."""
        if task.note:
            log.info(task.note)
        listing = self._list(task)
        if listing.is_users_own and listing.sources:
            origins = [source.origin for source in listing.sources.values() if source.count]
            log.info("Reading the images in %s", os.path.commonpath(origins or ["."]))
        named = self._list_named_tests(task, listing)
        sets = with_usual_names(self._decode(listing, task), given)
        screening = Screening(listing.problems)
        sets = self._screened(sets, listing, screening)

        splits = self.splitting.split(sets)
        if given and given.memory:
            splits = keep_splits(splits, given.memory)
        require_groups_apart(splits)
        used = SplitMemory.of(splits).used() | (given.used() if given else {})
        for name, source in named.items():
            with speaking_of(name):
                splits.tests[name] = self._named_test(name, source, task, used, screening)

        _check_splits(splits, task, trains=given is None)
        for name, cause in listing.missing.items():
            log.warning("The test set %s is missing. %s", name, cause)
        return Data(
            **vars(splits),
            task=task,
            augmentation=self.augmentation,
            splitting=self.splitting,
            missing=listing.missing,
            skipped=screening.skipped,
        )

    def _screened(
        self, sets: dict[str, ImageSet], listing: Listing, screening: Screening
    ) -> dict[str, ImageSet]:
        """A repeat is left out of the split that is used the least."""
        skip_bad = any(source.skip_bad for source in listing.sources.values())
        screened = dict(sets)
        earlier: dict[int, str] = {}
        for name in sorted(sets, key=lambda name: (name != "train", name != "val", name != "test")):
            images = sets[name]
            screening.check_files(name, images, skip_bad=skip_bad)
            if listing.is_users_own:
                screened[name] = screening.without_repeats(images, earlier, skip_bad=skip_bad)
                earlier = dict(zip(images.identities.tolist(), images.names.tolist())) | earlier
        screening.problems += self.reader.find_problems(sets)
        screening.require_no_problems()
        return screened

    def _list_named_tests(self, task: Task, listing: Listing) -> dict[str, Files]:
        own_files = [source for source in listing.sources.values() if isinstance(source, Files)]
        usual_ids = own_files[0].mask_ids if own_files else None
        named = {}
        for name, test in self.named_tests.items():
            if name in listing.sources or name in listing.missing:
                raise Refusal(f"tests.{name}: the data set has a split of that name. Rename it.")
            with speaking_of(name):
                named[name], problems = test.files(task, usual_ids)
                Screening(problems).require_no_problems()
        return named

    def _named_test(
        self, name: str, files: Files, task: Task, used: dict[int, str], screening: Screening
    ) -> ImageSet:
        """It may share images with other test sets, but not with what was `used`."""
        test = self.named_tests[name]
        whole = self._decode(Listing({name: files}), replace(task, score_at=test.score_at))[name]
        screening.check_files(name, whole, skip_bad=files.skip_bad)
        images = screening.without_repeats(whole, used, skip_bad=files.skip_bad)
        if task.segmentation:
            screening.problems += test.reader(task).find_problems({name: whole})
        screening.require_no_problems()
        if not len(images):
            raise Refusal(f"dataset.root: every image of {name} was trained or fitted on.")
        return images

    def _list(self, task: Task) -> Listing:
        directories = self.directories
        if not self.reader.pending_download(directories):
            return self.reader.list_splits(directories)
        # One job at a time, or a second would ask for the room that the first is already filling.
        with locked(directories.cache_dir / "download.lock", "downloading a large data set"):
            if download := self.reader.pending_download(directories):
                decoded_bytes = download.images * bytes_per_image(task)
                _require_room(
                    disk.Need("data_dir", download.folder, download.bytes),
                    disk.Need("cache_dir", directories.cache_dir, decoded_bytes),
                )
            return self.reader.list_splits(directories)

    def _decode(self, listing: Listing, task: Task) -> dict[str, ImageSet]:
        cache_dir = self.directories.cache_dir
        splits = {
            name: cache.CachedSplit(name, source, task, cache_dir)
            for name, source in listing.sources.items()
        }
        cache.require_room(splits.values(), cache_dir)
        sets = {}
        for name, split in splits.items():
            with listing.forgiving_if_optional(name):
                entry = split.load()
                faults = entry.unreadable + entry.problems
                if faults and name in listing.optional:
                    raise Refusal(listed("It has files that cannot be read:", faults))
                sets[name] = ImageSet.whole(entry)
        return sets


def _require_room(*needs: disk.Need) -> None:
    for need in needs:
        log.info("It will take about %s more in %s", disk.format_size(need.bytes), need.folder)
    disk.require_room("The data set", needs)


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


def _check_splits(splits: Splits, task: Task, *, trains: bool) -> None:
    fitted_on = {"train": splits.train, "val": splits.val, "calib": splits.calib}
    needed = fitted_on if trains else {}
    for name, images in (needed | {"test": splits.tests["test"]}).items():
        if not images.class_counts.any():
            raise Refusal(
                f"The {name} split has {len(images)} images, and no label of a known class. "
                "Add more labelled images."
            )
        absent = [task.classes[label] for label in np.flatnonzero(images.class_counts == 0)]
        if absent:
            log.info("%d classes do not occur in %s: %s", len(absent), name, ", ".join(absent[:10]))
    sizes = [f"{name} {len(images):,}" for name, images in (fitted_on | splits.tests).items()]
    log.info("Images: %s", ", ".join(sizes))

"""A data set: a reader, with the settings that every data set has."""

import logging
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from uqrun.core.task import MAX_CLASSES, MAX_PIXELS, Task
from uqrun.data import cache
from uqrun.data.augment import Augmentation, Size
from uqrun.data.cache_entry import bytes_per_image
from uqrun.data.directories import Directories
from uqrun.data.image_set import ImageSet
from uqrun.data.memory import SplitMemory, keep_splits
from uqrun.data.readers.base import Listing, Reader
from uqrun.data.splits import Splits, Splitting
from uqrun.errors import Refusal, listed
from uqrun.storage import disk
from uqrun.storage.files import locked

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    size: Size | None  # None leaves it to the reader
    mean: tuple[float, ...]
    std: tuple[PositiveFloat, ...]


@dataclass(frozen=True)
class Data(Splits):
    task: Task
    augmentation: Augmentation
    splitting: Splitting
    missing: dict[str, str]  # the test sets that could not be had, and why


@dataclass(frozen=True, kw_only=True)
class Dataset:
    reader: Reader
    preprocessing: Preprocessing
    augmentation: Augmentation
    splitting: Splitting
    directories: Directories

    def task(self) -> Task:
        """It downloads nothing."""
        description = self.reader.describe()
        task = Task(
            segmentation=description.segmentation,
            classes=tuple(description.classes),
            size=self.preprocessing.size or self.reader.default_size(),
            mean=self.preprocessing.mean,
            std=self.preprocessing.std,
            flip=self.augmentation.flip,
            colors=tuple(description.colors),
            note=description.note,
        )
        _check_task(task, self.augmentation.crop)
        return task

    def load(self, task: Task, memory: SplitMemory | None = None) -> Data:
        """Download, decode and split. An image that `memory` knows keeps its split."""
        if task.note:
            log.info(task.note)
        listing = self._list(task)
        sets = self._decode(listing, task)
        problems = listing.problems + self.reader.find_problems(sets)
        for images in sets.values():
            problems += images.entry.problems
        if problems:
            raise Refusal(listed(f"The data set has {len(problems)} problem(s):", problems))

        splits = self.splitting.split(sets)
        if memory:
            splits = keep_splits(splits, memory)
        _check_splits(splits, task)
        for name, cause in listing.missing.items():
            log.warning("The test set %s is missing. %s", name, cause)
        return Data(
            **vars(splits),
            task=task,
            augmentation=self.augmentation,
            splitting=self.splitting,
            missing=listing.missing,
        )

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
                if entry.problems and name in listing.optional:
                    raise Refusal(listed("It has files that cannot be read:", entry.problems))
                sets[name] = ImageSet.whole(entry)
        return sets


def _require_room(*needs: disk.Need) -> None:
    for need in needs:
        log.info("It will take about %s more in %s", disk.format_size(need.bytes), need.folder)
    disk.require_room("The data set", needs)


def _check_task(task: Task, crop: Size | None) -> None:
    height, width = task.size
    size = f"dataset.size=[{height},{width}]"
    if len(task.mean) not in (1, 3) or len(task.std) != len(task.mean):
        raise Refusal(
            "dataset.mean and dataset.std need one value each for grey images, "
            "or three each for RGB."
        )
    if height * width > MAX_PIXELS:
        raise Refusal(f"{size} is past the limit of {MAX_PIXELS:,} pixels.")
    if crop and any(cropped > whole for cropped, whole in zip(crop, task.size)):
        raise Refusal(f"dataset.crop={list(crop)} must fit within {size}.")
    if not 2 <= len(task.classes) <= MAX_CLASSES:
        raise Refusal(
            f"dataset.classes: there must be 2 to {MAX_CLASSES:,} known classes, "
            f"not {len(task.classes):,}."
        )


def _check_splits(splits: Splits, task: Task) -> None:
    fitted_on = {"train": splits.train, "val": splits.val, "calib": splits.calib}
    for name, images in (fitted_on | {"test": splits.tests["test"]}).items():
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

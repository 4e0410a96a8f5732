"""One decoded split on disk: its images, its int16 labels, and an index.

Images have the working size unless they are tiled. Masks have it unless they keep their own.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from uqrun.core.task import UNCLASSED, Task
from uqrun.data.images import resized_map
from uqrun.data.pictures import checksum
from uqrun.data.prefetch import prefetched
from uqrun.data.sources import Chunk
from uqrun.storage.files import flush_to_disk, write_arrays

IMAGES = "images"
LABELS = "labels"
INDEX = "index.npz"
ABOUT = "about.txt"  # where the images came from, for uqrun-cache
FILES = (IMAGES, LABELS, INDEX, ABOUT)
BYTES_PER_CHECKSUM = 2**23


def image_type(task: Task) -> type:
    return np.uint8 if task.value_range is None else np.float32


def bytes_per_image(task: Task) -> int:
    """At the working size."""
    values = task.channels * math.prod(task.size)
    return values * np.dtype(image_type(task)).itemsize + 2 * math.prod(task.shape)


@dataclass(frozen=True)
class LabelCounts:
    """Three arrays, with an element for each label that occurs in each image."""

    image: np.ndarray
    label: np.ndarray
    count: np.ndarray


class CacheEntry:
    """An image's identity hashes the pixels of its file, whatever the working size.

    Its decoded hash is of the pixels and labels that are stored here.
    """

    def __init__(self, folder: Path, task: Task, groups: Mapping[str, str]) -> None:
        self.folder = folder
        self.task = task
        with np.load(folder / INDEX) as index:
            self._checksums = index["checksums"].tolist()
            self.names = index["names"]
            self.identities = index["identities"]
            self.decoded_hashes = index["decoded_hashes"]
            self.label_counts = LabelCounts(*index["label_counts"])
            self.label_sizes = index["label_sizes"].reshape(-1, 2).astype(int)  # 1x1 for a label
            self.palette = index["palette"]
            self.unreadable = index["unreadable"].tolist()
            self.problems = index["problems"].tolist()
        self._first_labels = np.cumsum([0, *self.label_sizes.prod(axis=1)])
        self.groups = np.array([groups.get(name, "") for name in self.names.tolist()], dtype=str)

    def __len__(self) -> int:
        return len(self.names)

    def is_whole(self) -> bool:
        """It reads all of both files. Disks fail, and clusters purge old files one by one."""
        return _checksums(self.folder) == self._checksums

    def images(self, indices: np.ndarray) -> np.ndarray:
        """At the working size. Tiled ones have none."""
        shape = (self.task.channels, *self.task.size)
        return self._read(IMAGES, image_type(self.task), shape, indices)

    def labels(self, indices: np.ndarray) -> np.ndarray:
        """At the working size."""
        if self._has_working_size:
            return self._read(LABELS, np.int16, self.task.shape, indices)
        return np.array([resized_map(self.own_labels(index), self.task.size) for index in indices])

    def own_image(self, index: int) -> np.ndarray:
        """A tiled image, of which only the parts that are used get read."""
        dtype: np.dtype = np.dtype(image_type(self.task))
        channels = self.task.channels
        offset = int(self._first_labels[index]) * channels * dtype.itemsize
        shape = (channels, *self.label_sizes[index].tolist())
        return np.memmap(self.folder / IMAGES, dtype, "r", offset, shape)

    def own_labels(self, index: int) -> np.ndarray:
        offset = int(self._first_labels[index]) * np.dtype(np.int16).itemsize
        shape = tuple(self.label_sizes[index].tolist())
        return np.memmap(self.folder / LABELS, np.int16, "r", offset, shape)

    @cached_property
    def _has_working_size(self) -> bool:
        return not self.task.segmentation or bool((self.label_sizes == self.task.size).all())

    def _read(
        self, name: str, dtype: type, shape: tuple[int, ...], indices: np.ndarray
    ) -> np.ndarray:
        # Mapped anew each time, so that pages read earlier do not count towards the job's memory.
        mapped: np.ndarray = np.memmap(self.folder / name, dtype, "r", shape=(len(self), *shape))
        return np.asarray(mapped[indices])


def write_entry(folder: Path, task: Task, chunks: Iterable[Chunk]) -> None:
    keys = ("names", "identities", "decoded_hashes", "label_sizes", "unreadable", "problems")
    index: dict[str, list] = {key: [] for key in keys}
    palette: set[tuple[int, ...]] = set()
    label_counts = [np.zeros((3, 0), np.int64)]
    with (folder / IMAGES).open("wb") as image_file, (folder / LABELS).open("wb") as label_file:
        for chunk in chunks:
            index["problems"] += chunk.problems
            index["unreadable"] += chunk.unreadable
            palette |= chunk.palette
            index["names"] += chunk.names
            index["identities"] += chunk.identities
            for images, masks in _in_stacks(chunk):
                done = len(index["decoded_hashes"])
                labels = masks.reshape(len(images), -1)
                image_file.write(images.data)
                label_file.write(labels.data)
                label_counts.append(count_labels(labels, task, first_image=done))
                index["label_sizes"] += [masks.shape[1:] or (1, 1)] * len(images)
                index["decoded_hashes"] += map(checksum, images, labels)
        flush_to_disk(image_file)
        flush_to_disk(label_file)
    index["palette"] = sorted(palette)
    index["checksums"] = _checksums(folder)
    write_arrays(folder / INDEX, {**index, "label_counts": np.concatenate(label_counts, axis=1)})


def _in_stacks(chunk: Chunk) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Consecutive images with their labels, as many at once as have one size."""
    pairs = zip(chunk.images, chunk.labels)
    for _, alike in groupby(pairs, key=lambda pair: pair[1].shape):
        images, labels = zip(*alike)
        yield np.ascontiguousarray(images), np.ascontiguousarray(labels, np.int16)


def _checksums(folder: Path) -> list[int]:
    """One for each block of the two files, so that several threads can share the work."""

    def of_block(block: tuple[Path, int]) -> int:
        path, start = block
        with path.open("rb") as file:
            file.seek(start)
            return zlib.crc32(file.read(BYTES_PER_CHECKSUM))

    paths = [folder / IMAGES, folder / LABELS]
    blocks = [
        (path, start)
        for path in paths
        for start in range(0, path.stat().st_size, BYTES_PER_CHECKSUM)
    ]
    return list(prefetched(of_block, blocks))


def count_labels(labels: np.ndarray, task: Task, first_image: int) -> np.ndarray:
    """The three arrays of `LabelCounts`, from labels [images, pixels]."""
    lowest = UNCLASSED
    kinds = len(task.classes) - lowest
    image_numbers = np.arange(len(labels))[:, None]
    counts = np.bincount((image_numbers * kinds + (labels - lowest)).ravel())
    (pairs,) = counts.nonzero()
    image, kind = np.divmod(pairs, kinds)
    return np.stack([first_image + image, kind + lowest, counts[pairs]])

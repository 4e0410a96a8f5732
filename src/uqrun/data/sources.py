"""The two forms in which a reader gives a split, files and arrays, and how each is decoded."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from uqrun.core.task import Task
from uqrun.data.images import UNREADABLE, read_image, resized, resized_map, with_channels
from uqrun.data.masks import MaskIds, WrongLabels, read_mask
from uqrun.data.prefetch import prefetched

PIXELS_PER_THREAD = 2**18
MOST_FILES_PER_THREAD = 64


@dataclass(frozen=True)
class Item:
    """An image file, with its class or its mask file."""

    name: str
    image: Path
    label: int | Path
    group: str = ""  # its patient, site or clip


@dataclass
class Chunk:
    """Some images at the working size, with the problems of any files that had to be left out."""

    names: list[str] = field(default_factory=list)
    images: list[np.ndarray] = field(default_factory=list)  # each [channels, H, W]
    labels: list[np.ndarray] = field(default_factory=list)  # each [*S]
    identities: list[int] = field(default_factory=list)  # equal for equal images, at any size
    palette: set[tuple[int, ...]] = field(default_factory=set)  # as in `Mask`
    unreadable: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # those of files that are whole


def checksum(*arrays: np.ndarray) -> int:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(array.tobytes())
    return int.from_bytes(hashed.digest()[:7], "big")  # so that it fits an int64


@dataclass(frozen=True)
class Files:
    """A split whose images are files."""

    items: Sequence[Item]
    mask_ids: MaskIds = field(default_factory=lambda: MaskIds({}))
    skip_bad: bool = False

    @property
    def count(self) -> int:
        return len(self.items)

    @property
    def groups(self) -> dict[str, str]:
        return {item.name: item.group for item in self.items if item.group}

    @property
    def origin(self) -> str:
        folders = {item.image.absolute().parent for item in self.items}
        return os.path.commonpath(list(folders)) if folders else "no files"

    @property
    def files(self) -> list[Path]:
        images = [item.image for item in self.items]
        masks = [item.label for item in self.items if isinstance(item.label, Path)]
        return images + masks

    @property
    def settings(self) -> object:
        """All but the files' contents that the decoded split depends on."""
        ids = self.mask_ids
        labels = [(item.name, item.label) for item in self.items]
        return [labels, sorted(ids.labels.items()), ids.colors, ids.trusted]

    def decode(self, task: Task) -> Iterator[Chunk]:
        height, width = task.size
        step = int(np.clip(PIXELS_PER_THREAD // (height * width), 1, MOST_FILES_PER_THREAD))
        groups = (self.items[start : start + step] for start in range(0, self.count, step))
        with tqdm(
            total=self.count, desc="Decoding", unit="image", disable=None, leave=False
        ) as bar:
            for chunk in prefetched(partial(self._decode_group, task), groups):
                bar.update(len(chunk.names) + len(chunk.unreadable) + len(chunk.problems))
                yield chunk

    def _decode_group(self, task: Task, items: Sequence[Item]) -> Chunk:
        chunk = Chunk()
        for item in items:
            try:
                image = read_image(item.image, task.channels)
            except UNREADABLE as error:
                chunk.unreadable.append(f"{item.image}: {error}")
                continue
            try:
                labels = self._labels(item, image, task, chunk)
            except UNREADABLE as error:
                faults = chunk.problems if isinstance(error, WrongLabels) else chunk.unreadable
                faults.append(f"{item.label}: {error}")
                continue
            chunk.names.append(item.name)
            chunk.images.append(resized(image, task.size))
            chunk.labels.append(labels)
            chunk.identities.append(checksum(np.asarray(image)))
        return chunk

    def _labels(self, item: Item, image: Image.Image, task: Task, chunk: Chunk) -> np.ndarray:
        if not isinstance(item.label, Path):
            return np.array(item.label)
        mask = read_mask(item.label, self.mask_ids)
        chunk.palette |= mask.palette
        height, width = mask.labels.shape
        if (width, height) != image.size and not self.mask_ids.trusted:
            raise WrongLabels(
                f"its size is {width}x{height}, but its image is {image.width}x{image.height} "
                "(upright, after any EXIF rotation)"
            )
        return resized_map(mask.labels, task.size)


@dataclass(frozen=True)
class ImageArrays:
    """Images of one size, as they are stored or generated."""

    names: list[str]
    images: np.ndarray  # uint8 [n, H, W] or [n, H, W, 3]
    labels: np.ndarray  # [n] or [n, H, W]


@dataclass(frozen=True)
class Arrays:
    """A split that is packed in a few files, or generated. `read` runs only if it is not cached."""

    origin: str
    read: Callable[[], Iterable[ImageArrays]]
    files: Sequence[Path] = ()
    settings: object = None  # all but the files' contents that `read` depends on
    groups: dict[str, str] = field(default_factory=dict)  # by the images' names
    skip_bad = False
    count = 0  # it is not known before they are read

    def decode(self, task: Task) -> Iterator[Chunk]:
        for arrays in self.read():
            labels = resized_map(arrays.labels, task.size) if task.segmentation else arrays.labels
            yield Chunk(
                names=arrays.names,
                images=_at_working_size(arrays.images, task),
                labels=list(labels),
                identities=[checksum(image) for image in arrays.images],
            )


def _at_working_size(images: np.ndarray, task: Task) -> list[np.ndarray]:
    channels_first = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
    if channels_first.shape[1:] == (task.channels, *task.size):
        return list(channels_first)
    pictures = (with_channels(Image.fromarray(image), task.channels) for image in images)
    return [resized(picture, task.size) for picture in pictures]


Source = Files | Arrays

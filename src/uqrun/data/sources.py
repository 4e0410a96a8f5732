"""The two forms in which a reader gives a split, files and arrays, and how each is decoded."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from uqrun.core.task import Task
from uqrun.data.images import UNREADABLE, resized, resized_map, with_channels
from uqrun.data.masks import DrawnMask, Mask, MaskIds, WrongLabels, read_mask
from uqrun.data.pictures import Picture, checksum, read_picture
from uqrun.data.prefetch import prefetched
from uqrun.errors import Refusal

PIXELS_PER_THREAD = 2**18
MOST_FILES_PER_THREAD = 64


@dataclass(frozen=True)
class Item:
    """An image file, with its class or its mask file."""

    name: str
    image: Path
    label: int | Path | DrawnMask
    group: str = ""  # its patient, site or clip


@dataclass
class Chunk:
    """Some images as the cache stores them, and the faults of any files that were left out."""

    names: list[str] = field(default_factory=list)
    images: list[np.ndarray] = field(default_factory=list)  # each [channels, H, W]
    labels: list[np.ndarray] = field(default_factory=list)  # each [*S]
    identities: list[int] = field(default_factory=list)  # equal for equal images, at any size
    palette: set[tuple[int, ...]] = field(default_factory=set)  # as in `Mask`
    unreadable: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # those of files that are whole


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
        drawn = {item.label.file for item in self.items if isinstance(item.label, DrawnMask)}
        return images + masks + sorted(drawn)

    @property
    def settings(self) -> object:
        """All but the files' contents that the decoded split depends on."""
        ids = self.mask_ids
        labels = [(item.name, repr(item.label)) for item in self.items]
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
                picture = read_picture(item.image, task)
            except UNREADABLE as error:
                chunk.unreadable.append(f"{item.image}: {error}")
                continue
            try:
                mask = self._mask(item, picture, task)
            except UNREADABLE as error:
                faults = chunk.problems if isinstance(error, WrongLabels) else chunk.unreadable
                faults.append(f"{item.label}: {error}")
                continue
            chunk.names.append(item.name)
            chunk.images.append(picture.resized(_stored_size(mask.labels, task)))
            chunk.labels.append(_stored_labels(mask.labels, task))
            chunk.identities.append(picture.identity())
            chunk.palette |= mask.palette
        return chunk

    def _mask(self, item: Item, picture: Picture, task: Task) -> Mask:
        """In classification, it is just the label."""
        if isinstance(item.label, int):
            return Mask(np.array(item.label), palette=set())
        if isinstance(item.label, DrawnMask):
            mask = Mask(item.label.draw(), palette=set())
        else:
            mask = read_mask(item.label, self.mask_ids, task.most_pixels)
        if mask.labels.shape != picture.size and not self.mask_ids.trusted:
            mask_size, image_size = (f"{w}x{h}" for h, w in (mask.labels.shape, picture.size))
            raise WrongLabels(
                f"its size is {mask_size}, but its image is {image_size} "
                "(upright, after any EXIF rotation)"
            )
        return mask


def _stored_size(labels: np.ndarray, task: Task) -> tuple[int, int]:
    """Of an image with these labels."""
    return (labels.shape[-2], labels.shape[-1]) if task.tiled else task.size


def _stored_labels(labels: np.ndarray, task: Task) -> np.ndarray:
    is_as_it_is = task.keeps_masks_size or not task.segmentation
    return labels if is_as_it_is else resized_map(labels, task.size)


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
        if task.value_range or task.channels not in (1, 3):
            raise Refusal(
                "This data set is grey or RGB, in 8 bits: dataset.mean needs one value or three, "
                "and dataset.range none."
            )
        for arrays in self.read():
            yield Chunk(
                names=arrays.names,
                images=_at_size(arrays.images, task.channels, _stored_size(arrays.labels, task)),
                labels=list(_stored_labels(arrays.labels, task)),
                identities=[checksum(image) for image in arrays.images],
            )


def _at_size(images: np.ndarray, channels: int, size: tuple[int, int]) -> list[np.ndarray]:
    channels_first = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
    if channels_first.shape[1:] == (channels, *size):
        return list(channels_first)
    pictures = (with_channels(Image.fromarray(image), channels) for image in images)
    return [resized(picture, size) for picture in pictures]


Source = Files | Arrays

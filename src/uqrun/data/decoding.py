"""Image and mask files, as arrays at the working size."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from uqrun.data.cache import Chunk, Entry, bytes_per_image, cached, checksum, folder_for, open_entry
from uqrun.data.parallel import ahead
from uqrun.storage import disk
from uqrun.task import MAX_PIXELS, Task

INVALID = -3
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)  # what Pillow raises for a bad file


@dataclass(frozen=True)
class Item:
    """An image file, with its class or its mask file."""

    name: str
    image: Path
    label: int | Path


@dataclass(frozen=True)
class Codes:
    """A data set's own mask ids, each with its label. With `colors`, an id is the position of a colour in it.

    `trusted` masks are those of a published data set. They are resized whatever their size, and a palette's indices
    are their ids.
    """

    labels: Mapping[int, int]
    colors: Sequence[tuple[int, int, int]] = ()
    trusted: bool = False

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.full(2**16 + 1, INVALID, np.int16)  # ids from -1 up
        table[np.array(list(self.labels)) + 1] = list(self.labels.values())
        return table

    def translate(self, ids: np.ndarray) -> np.ndarray:
        """Every negative id is read as -1."""
        return self._table.take(ids.astype(np.int32) + 1, mode="clip")


def _open(path: Path) -> Image.Image:
    with Image.open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"its {image.width}x{image.height} pixels are past the limit of {MAX_PIXELS:,}")
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # a phone's JPEG may carry a depth map
            raise ValueError("it has several frames; save each as a file of its own")
        return ImageOps.exif_transpose(image)


def read_image(path: Path, channels: int) -> Image.Image:
    """Upright, 8 bits deep, grey or RGB, without alpha."""
    image = _open(path)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no fixed range; save it with 8 or 16 bits")
    image.info.pop("transparency", None)
    return image.convert("RGB" if channels == 3 else "L")


def resized(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """[channels, H, W]"""
    return np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))).transpose(2, 0, 1)


def resized_map(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """The last two axes, at another size, by the nearest pixel centre."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(values.shape[-2:], size))
    return values[..., rows[:, None], columns]


def read_mask(path: Path, codes: Codes) -> np.ndarray:
    """The labels of a mask, at its own size."""
    if path.suffix.lower() == ".txt":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an empty file is reported by its size
            ids = np.loadtxt(path, np.int32, encoding="utf-8-sig", ndmin=2)
    elif codes.colors:
        ids = _color_ids(_open(path), codes)
    else:
        ids = _plain_ids(_open(path), codes)
    labels = codes.translate(ids)
    if (invalid := labels == INVALID).any():
        found = np.unique(ids[invalid])[:8].tolist()
        raise ValueError(f"it has the ids {found}, which are neither in dataset.classes nor in dataset.ignore")
    return labels


def _plain_ids(mask: Image.Image, codes: Codes) -> np.ndarray:
    ids = np.asarray(mask)
    if mask.mode == "F" and (ids != ids.round()).any():
        raise ValueError("its values are not whole numbers")
    if mask.mode == "P" and not codes.trusted:
        used = np.flatnonzero(mask.histogram())
        shades = np.reshape(mask.getpalette() or [], (-1, 3))[used]
        as_grey = codes.translate(shades[:, 0])
        if (shades == shades[:, :1]).all() and INVALID not in as_grey and (as_grey != codes.translate(used)).any():
            raise ValueError(
                f"its ids could be the palette's indices {used[:8].tolist()} or their greys "
                f"{shades[:8, 0].tolist()}; save it without a palette, or set dataset.colors"
            )
    if ids.ndim == 3:
        if mask.mode != "LA" and (ids[..., 1:3] != ids[..., :1]).any():
            raise ValueError("it is in colour; set dataset.colors to the colour of each class")
        return ids[..., 0]
    return ids


def _color_ids(mask: Image.Image, codes: Codes) -> np.ndarray:
    rgb = np.asarray(mask.convert("RGB"))
    packed, table = (np.asarray(colors, np.int32) @ [65536, 256, 1] for colors in (rgb, codes.colors))
    order = table.argsort()
    ids = order[np.searchsorted(table, packed, sorter=order).clip(max=len(table) - 1)]
    if (unlisted := table[ids] != packed).any():
        raise ValueError(f"it has the colour {rgb[unlisted][0].tolist()}, which is not in dataset.colors")
    return ids


def _decode(items: Sequence[Item], task: Task, codes: Codes) -> Chunk:
    names, images, labels, identities, problems = [], [], [], [], []
    for item in items:
        path = item.image
        try:
            image = read_image(path, task.channels)
            if isinstance(item.label, Path):
                path = item.label
                mask = read_mask(path, codes)
                if mask.shape != image.size[::-1] and not codes.trusted:
                    sizes = "{}x{}, but its image is {}x{}".format(*mask.shape[::-1], *image.size)
                    raise ValueError(f"its size is {sizes} (upright, after any EXIF rotation)")
                labels.append(resized_map(mask, task.size))
            else:
                labels.append(np.array(item.label))
        except UNREADABLE as error:
            problems.append(f"{path}: {error}")
            continue
        names.append(item.name)
        images.append(resized(image, task.size))
        identities.append(checksum(np.asarray(image)))
    return Chunk(names, np.array(images), np.array(labels), identities, problems)


def decode_files(items: Sequence[Item], task: Task, cache_dir: Path, codes: Codes | None = None) -> Entry:
    codes = codes or Codes({})

    def chunks() -> Iterator[Chunk]:
        disk.require_room("Decoding", [disk.Need("cache_dir", cache_dir, len(items) * bytes_per_image(task))])
        step = int(np.clip(2**18 // (task.size[0] * task.size[1]), 1, 64))
        groups = (items[start : start + step] for start in range(0, len(items), step))
        with tqdm(total=len(items), desc="Decoding", unit="image", disable=None, leave=False) as bar:
            for chunk in ahead(partial(_decode, task=task, codes=codes), groups):
                bar.update(len(chunk.names) + len(chunk.problems))
                yield chunk

    origin = os.path.commonpath([item.image.absolute().parent for item in items]) if items else "no files"
    return cached(_cache_folder(items, task, cache_dir, codes), task, origin, chunks)


def is_decoded(items: Sequence[Item], task: Task, cache_dir: Path, codes: Codes) -> bool:
    return open_entry(_cache_folder(items, task, cache_dir, codes), task) is not None


def _cache_folder(items: Sequence[Item], task: Task, cache_dir: Path, codes: Codes) -> Path:
    files = [file for item in items for file in (item.image, item.label) if isinstance(file, Path)]
    how = [[(item.name, item.label) for item in items], sorted(codes.labels.items()), codes.colors, codes.trusted]
    return folder_for(cache_dir, task, files, how)

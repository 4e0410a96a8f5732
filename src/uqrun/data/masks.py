"""Reading mask files, and translating a data set's own ids into labels."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from uqrun.core.task import Color
from uqrun.data.images import open_upright

INVALID = -4  # the label of an id that the data set does not have
MOST_GREY_IN_A_JPEG = 0.05  # of its pixels, for it to pass as black and white


class WrongLabels(ValueError):
    """The file is whole, so the fault is likelier in a setting, and is never skipped."""


@dataclass(frozen=True)
class Mask:
    labels: np.ndarray
    palette: set[tuple[int, ...]]  # each index that it uses, with its red, green and blue


@dataclass(frozen=True)
class DrawnMask:
    """One that a file of annotations describes, among others."""

    file: Path

    def draw(self) -> np.ndarray:
        """Its labels."""
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self.file)


@dataclass(frozen=True)
class MaskIds:
    """Each mask id with its label. With `colors`, an id is the position of a colour in that list.

    `trusted` masks are those of a published data set. They may have another size than their
    images, and a palette's indices are always their ids.
    """

    labels: Mapping[int, int]
    colors: Sequence[Color] = ()
    trusted: bool = False

    def translate(self, ids: np.ndarray) -> np.ndarray:
        """Every negative id is read as -1."""
        return self._from_minus_one.take(ids.astype(np.int32) + 1, mode="clip")

    @cached_property
    def _from_minus_one(self) -> np.ndarray:
        table = np.full(2**16 + 1, INVALID, np.int16)
        for mask_id, label in self.labels.items():
            table[mask_id + 1] = label
        return table


def read_mask(path: Path, mask_ids: MaskIds, most_pixels: int) -> Mask:
    """At its own size."""
    palette = set()
    if path.suffix.lower() == ".txt":
        ids = _ids_of_text(path)
    else:
        picture = _open_mask(path, mask_ids, most_pixels)
        palette = _used_palette(picture)
        if mask_ids.colors:
            ids = _ids_of_colors(picture, mask_ids.colors)
        else:
            ids = _ids_of_values(picture, mask_ids)
    labels = mask_ids.translate(ids)
    invalid = labels == INVALID
    if invalid.any():
        found = np.unique(ids[invalid])[:8].tolist()
        raise WrongLabels(
            f"it has the ids {found}, which are in none of dataset.classes, ids and ignore"
        )
    return Mask(labels, palette)


def _open_mask(path: Path, mask_ids: MaskIds, most_pixels: int) -> Image.Image:
    with Image.open(path) as header:
        is_jpeg = header.format == "JPEG"
        loses_low_bytes = len(header.getbands()) > 1 and ";16" in str(header.tile)
    if loses_low_bytes:
        raise WrongLabels("it has several channels of 16 bits; save it with one")
    picture = open_upright(path, most_pixels)
    return _black_and_white(picture, mask_ids) if is_jpeg else picture


def _black_and_white(jpeg: Image.Image, mask_ids: MaskIds) -> Image.Image:
    """Only two ids as far apart as 0 and 255 survive JPEG's compression."""
    greys = np.asarray(jpeg.convert("L"))
    is_binary = mask_ids.labels.keys() <= {-1, 0, 1, 255} and not mask_ids.colors
    has_full_range = greys.max() == 0 or greys.max() >= 192
    grey_share = np.mean((greys >= 64) & (greys < 192))
    if not (is_binary and has_full_range and grey_share <= MOST_GREY_IN_A_JPEG):
        raise WrongLabels("it is a JPEG, whose compression changes ids; export the masks as PNG")
    return Image.fromarray(np.where(greys < 128, 0, 255).astype(np.uint8))


def _used_palette(mask: Image.Image) -> set[tuple[int, ...]]:
    if mask.mode != "P":
        return set()
    colors = np.reshape(mask.getpalette() or [], (-1, 3)).tolist()
    used = np.flatnonzero(mask.histogram()[: len(colors)]).tolist()
    return {(index, *colors[index]) for index in used}


def _ids_of_text(path: Path) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an empty file is reported by its size
        return np.loadtxt(path, np.int32, encoding="utf-8-sig", ndmin=2)


def _ids_of_values(mask: Image.Image, mask_ids: MaskIds) -> np.ndarray:
    ids = np.asarray(mask)
    if mask.mode == "F" and (ids != ids.round()).any():
        raise WrongLabels("its values are not whole numbers")
    if mask.mode == "P" and not mask_ids.trusted:
        _refuse_ambiguous_palette(mask, mask_ids)
    if ids.ndim == 2:
        return ids
    if mask.mode != "LA" and not _is_grey(ids):
        raise WrongLabels("it is in colour; set dataset.colors to the colour of each class")
    return ids[..., 0]


def _refuse_ambiguous_palette(mask: Image.Image, mask_ids: MaskIds) -> None:
    indices = np.flatnonzero(mask.histogram())
    colors = np.reshape(mask.getpalette() or [], (-1, 3))[indices]
    greys = colors[:, 0]
    labels_by_grey = mask_ids.translate(greys)
    greys_could_be_ids = _is_grey(colors) and INVALID not in labels_by_grey
    if greys_could_be_ids and (labels_by_grey != mask_ids.translate(indices)).any():
        raise WrongLabels(
            f"its ids could be the palette's indices {indices[:8].tolist()} or their greys "
            f"{greys[:8].tolist()}; save it without a palette, or set dataset.colors"
        )


def _is_grey(pixels: np.ndarray) -> bool:
    red = pixels[..., :1]
    green_and_blue = pixels[..., 1:3]
    return bool((green_and_blue == red).all())


def _ids_of_colors(mask: Image.Image, colors: Sequence[Color]) -> np.ndarray:
    pixels = np.asarray(mask.convert("RGB"))
    found = _as_one_number(pixels)
    listed = _as_one_number(np.array(colors))
    order = listed.argsort()
    ranks = np.searchsorted(listed, found, sorter=order).clip(max=len(listed) - 1)
    ids = order[ranks]
    unlisted = listed[ids] != found
    if unlisted.any():
        color = pixels[unlisted][0].tolist()
        raise WrongLabels(f"it has the colour {color}, which is not in dataset.colors")
    return ids


def _as_one_number(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.int32) @ [2**16, 2**8, 1]

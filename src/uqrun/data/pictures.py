"""An image file as a task's input: [channels, H, W], on a scale of 0 to 255.

8-bit data is uint8. Deeper data is float32, and may run past either end of that scale.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uqrun.core.pieces import Size, Window, cut
from uqrun.core.task import Task
from uqrun.data.bands import Bands, read_bands
from uqrun.data.images import as_shown, read_image, read_image_as_0_1_did, require_within, resized

SAMPLED_SIDE = 64  # about how many rows and columns show an image's scale
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow turns RGB to grey


def checksum(*arrays: np.ndarray) -> int:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return int.from_bytes(hashed.digest()[:7], "big")  # so that it fits an int64


@dataclass(frozen=True)
class Photo:
    """Grey or RGB, in 8 bits."""

    image: Image.Image

    @property
    def size(self) -> Size:
        return self.image.height, self.image.width

    def identity(self) -> int:
        return checksum(self._pixels)

    def resized(self, size: Size) -> np.ndarray:
        return resized(self.image, size)

    def window(self, window: Window, size: Size) -> np.ndarray:
        return cut(np.atleast_3d(self._pixels).transpose(2, 0, 1), window, size)

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.asarray(self.image)


@dataclass(frozen=True)
class Scan:
    """It keeps the file's own type until a part of it is asked for, which takes less memory."""

    bands: Bands
    task: Task

    @property
    def size(self) -> Size:
        _, height, width = self.bands.values.shape
        return height, width

    def identity(self) -> int:
        return checksum(*self.bands.values)

    def resized(self, size: Size) -> np.ndarray:
        planes = [
            resized(Image.fromarray(self._scaled(plane)), size)[0] for plane in self.bands.values
        ]
        return self._with_channels(np.array(planes))

    def window(self, window: Window, size: Size) -> np.ndarray:
        return self._with_channels(self._scaled(cut(self.bands.values, window, size)))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if self.task.value_range is None:
            return values
        low, high = self.task.value_range
        scaled = (values.astype(np.float64) - low) * (255 / (high - low))
        return np.where(self.bands.are_valid(values), scaled, 0).astype(np.float32)

    def _with_channels(self, values: np.ndarray) -> np.ndarray:
        if len(values) == self.task.channels:
            return values
        if len(values) == 1:
            return values.repeat(3, axis=0)
        return np.tensordot(LUMA, values, axes=1)[None].astype(values.dtype)


Picture = Photo | Scan


def read_picture(path: Path, task: Task) -> Picture:
    if task.reads_as_0_1:
        return Photo(read_image_as_0_1_did(path, task.channels, task.most_pixels))
    is_grey_or_rgb = task.channels in (1, 3)
    bands = read_bands(path, task.most_pixels, alpha_is_a_band=not is_grey_or_rgb)
    if bands is None:
        return _from_photo(read_image(path, _photo_channels(task), task.most_pixels), task)
    return _from_bands(bands, task)


def picture_of(image: Image.Image | np.ndarray, task: Task) -> Picture:
    """One that is in memory, with the values that its file would hold."""
    is_deep = isinstance(image, Image.Image) and image.mode.startswith(("I", "F"))
    if isinstance(image, Image.Image) and not is_deep:
        upright = ImageOps.exif_transpose(image)
        require_within(upright.height, upright.width, task.most_pixels)
        return _from_photo(as_shown(upright, _photo_channels(task)), task)
    values = _bands_first(np.asarray(image), task.channels)
    require_within(values.shape[1], values.shape[2], task.most_pixels)
    if task.value_range is None and values.dtype not in (np.uint8, np.uint16):
        raise ValueError(
            f"its values are {values.dtype}; give uint8 pixels from 0 to 255, not normalised"
        )
    if len(values) == 4 and task.channels in (1, 3) and values.dtype == np.uint8:
        return picture_of(Image.fromarray(values.transpose(1, 2, 0)), task)  # with alpha
    return _from_bands(Bands(values), task)


def _bands_first(values: np.ndarray, channels: int) -> np.ndarray:
    if values.ndim == 2 and values.size:
        return values[None]
    possible = {1, 3, 4} if channels in (1, 3) else {channels}
    if values.ndim == 3 and values.size:
        first, _, last = (length in possible for length in values.shape)
        if first != last:
            return values if first else values.transpose(2, 0, 1)
    raise ValueError(
        f"its shape is {list(values.shape)}; give one image, as [H, W], [H, W, {channels}] "
        f"or [{channels}, H, W]"
    )


def _photo_channels(task: Task) -> int:
    return 1 if task.channels == 1 else 3


def _from_photo(image: Image.Image, task: Task) -> Picture:
    photo = Photo(image)
    if task.channels in (1, 3) and task.value_range is None:
        return photo
    return _from_bands(Bands(photo.resized(photo.size)), task)


def _from_bands(bands: Bands, task: Task) -> Picture:
    is_grey_or_rgb = task.channels in (1, 3)
    count = len(bands.values)
    if count != task.channels and not (is_grey_or_rgb and count in (1, 3)):
        raise ValueError(
            f"it has {count} band(s), where the data set has {task.channels}; "
            "dataset.mean and dataset.std have a value for each band"
        )
    bands = _at_depth_of(task, bands)
    if is_grey_or_rgb and task.value_range is None:
        image = Image.fromarray(bands.values[0] if count == 1 else bands.values.transpose(1, 2, 0))
        return Photo(image.convert("RGB" if task.channels == 3 else "L"))
    return Scan(bands, task)


def _at_depth_of(task: Task, bands: Bands) -> Bands:
    """Only 8 bits and the whole of 16 are known to be the same scale."""
    values = bands.values
    if task.value_range is None:
        if not bands.fit_8_bits:
            raise ValueError(
                f"its values are {values.dtype}, where the data set has 8 bits; "
                "save them all alike, or set dataset.range=[LOW,HIGH]"
            )
        return Bands(values.astype(np.uint8, copy=False))  # a repeated byte's low half is itself
    low, high = task.value_range
    if values.dtype != np.uint8 or 1 < high <= 255:
        _require_same_scale(bands, low, high)
        return bands
    if high < 2**15:
        raise ValueError(f"it has 8 bits, where the data set's values run up to {high:g}")
    return Bands(values.astype(np.uint16) * 257)


def _require_same_scale(bands: Bands, low: float, high: float) -> None:
    """Refuse what is far brighter throughout, and fractions of 1 where the range is of counts."""
    step = max(bands.values.shape[1:]) // SAMPLED_SIDE + 1
    sample = bands.values[:, ::step, ::step]
    sample = sample[bands.are_valid(sample)]
    if not sample.any():
        return
    is_far_above = np.median(sample) > high + 2 * (high - low)
    are_fractions = sample.dtype.kind == "f" and np.abs(sample).max() <= 1
    if is_far_above or (are_fractions and high >= 255 and float(high).is_integer()):
        raise ValueError(
            f"its values run from {sample.min():g} to {sample.max():g}, where the data set's run "
            f"from {low:g} to {high:g}; save them all on one scale"
        )

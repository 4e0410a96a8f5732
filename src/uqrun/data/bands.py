"""Image files with more than 8 bits or more than three bands, as scanners and GIS tools write."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
lazy import imagecodecs
lazy import tifffile
lazy from PIL import Image

from uqrun.data.images import require_within

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_START = b"\x89PNG"
PNG_DEPTH_AT = 24
ORIENTATION_TAG = 274
GDAL_NODATA_TAG = 42113
PILLOWS_PHOTOMETRICS = ("PALETTE", "SEPARATED", "CIELAB")
BAND_AXES = "SCQ"  # tifffile's letters for samples, channels and an axis that has no name


@dataclass(frozen=True)
class Bands:
    values: np.ndarray  # [bands, H, W], upright, as the file has them
    nodata: float | None = None  # beside NaN and infinity, the value of a pixel that has none

    def are_valid(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values != (np.nan if self.nodata is None else self.nodata))

    @property
    def fit_8_bits(self) -> bool:
        """Also if they were widened to 16 by repeating the byte."""
        if self.values.dtype == np.uint16:
            return not (self.values % 257).any()
        return self.values.dtype == np.uint8


def read_bands(path: Path, most_pixels: int, *, alpha_is_a_band: bool = False) -> Bands | None:
    """None for an ordinary picture, which Pillow reads whole."""
    with path.open("rb") as file:
        start = file.read(PNG_DEPTH_AT + 1)
    try:
        if start.startswith(TIFF_STARTS):
            return _read_tiff(path, most_pixels, alpha_is_a_band=alpha_is_a_band)
        if start.startswith(PNG_START) and start[PNG_DEPTH_AT:] == bytes([16]):
            return _read_png(path, most_pixels)
    except (RuntimeError, IndexError, KeyError, zlib.error) as error:  # the codecs' own
        raise ValueError(f"it is damaged ({error})") from error
    return None


def _read_tiff(path: Path, most_pixels: int, *, alpha_is_a_band: bool) -> Bands | None:
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        page: Any = series.keyframe
        other_axes = series.axes.replace("Y", "").replace("X", "")
        further = [one.keyframe for one in tiff.series[1:] if one.keyframe]
        has_more = any(not (one.is_reduced or one.is_mask) for one in further)
        if has_more or other_axes not in ("", *BAND_AXES):
            raise ValueError("it has several frames; save each as a file of its own")
        is_8_bit = series.dtype in (np.uint8, bool)
        is_simple = is_8_bit and len(tiff.pages) == 1  # with no overviews either
        if page.photometric.name in PILLOWS_PHOTOMETRICS or (is_simple and not other_axes):
            return None
        band_axis = series.axes.index(other_axes) if other_axes else 0
        if other_axes == "Q":  # an array that was saved as it was, with its bands first or last
            band_axis = 0 if series.shape[0] <= series.shape[-1] else 2
        shape = series.shape if other_axes else (1, *series.shape)
        height, width = np.delete(shape, band_axis).tolist()
        require_within(height, width, most_pixels)
        if is_simple and other_axes == "S" and shape[band_axis] == 3:
            return None

        values = np.moveaxis(series.asarray().reshape(shape), band_axis, 0)
        has_alpha = len(values) in (2, 4) and any(page.extrasamples) and not alpha_is_a_band
        if has_alpha and is_simple and np.isin(values[-1], (0, 255)).all():
            return None  # it is only a cut-out, and holds no measurement
        if has_alpha:
            values = _without_opaque_alpha(values)
        if page.photometric.name == "MINISWHITE" and values.dtype.kind == "u":
            values = 2**page.bitspersample - 1 - values
        nodata = page.tags.valueof(GDAL_NODATA_TAG)
        upright = _upright(values, page.tags.valueof(ORIENTATION_TAG, default=1))
        return Bands(upright, float(nodata) if nodata else None)


def _read_png(path: Path, most_pixels: int) -> Bands:
    with Image.open(path) as header:
        require_within(header.height, header.width, most_pixels)
        orientation = header.getexif().get(ORIENTATION_TAG, 1) if "exif" in header.info else 1
    values = np.atleast_3d(imagecodecs.png_decode(path.read_bytes())).transpose(2, 0, 1)
    if len(values) in (2, 4):
        values = _without_opaque_alpha(values)
    return Bands(_upright(values, orientation))


def _without_opaque_alpha(values: np.ndarray) -> np.ndarray:
    is_opaque = values.dtype.kind == "u" and values[-1].min() == np.iinfo(values.dtype).max
    return values[:-1] if is_opaque else values


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """By the eight orientations of TIFF and EXIF."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(1, 2)
    if orientation in (2, 3, 6, 7):
        values = values[:, :, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[:, ::-1]
    return values

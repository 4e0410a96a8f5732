"""Reading image files, and bringing images and maps to another size."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uqrun.core.task import MAX_PIXELS

# What Pillow raises for a bad file.
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def open_upright(path: Path) -> Image.Image:
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles one that is turned.
    with path.open("rb") as file, Image.open(file) as image:
        if image.width * image.height > MAX_PIXELS:
            size = f"{image.width}x{image.height}"
            raise ValueError(f"its {size} pixels are past the limit of {MAX_PIXELS:,}")
        is_phone_photo = image.format == "MPO"  # a JPEG that may carry a depth map as well
        if getattr(image, "n_frames", 1) > 1 and not is_phone_photo:
            raise ValueError("it has several frames; save each as a file of its own")
        return ImageOps.exif_transpose(image)


def read_image(path: Path, channels: int) -> Image.Image:
    """Upright, 8 bits deep, grey or RGB, without alpha."""
    image = open_upright(path)
    if image.mode.startswith("I;16"):
        high_bytes = np.asarray(image) >> 8
        image = Image.fromarray(high_bytes.astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no fixed range; save it with 8 or 16 bits")
    image.info.pop("transparency", None)
    return with_channels(image, channels)


def with_channels(image: Image.Image, channels: int) -> Image.Image:
    return image.convert("RGB" if channels == 3 else "L")


def resized(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """[channels, H, W]"""
    height, width = size
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def resized_map(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """The last two axes at another size, by the nearest pixel centre."""
    height, width = size
    rows = _nearest_centres(values.shape[-2], height)
    columns = _nearest_centres(values.shape[-1], width)
    return values.take(columns, axis=-1).take(rows, axis=-2)


def _nearest_centres(old_length: int, new_length: int) -> np.ndarray:
    return (2 * np.arange(new_length) + 1) * old_length // (2 * new_length)

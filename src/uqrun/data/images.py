"""Reading image files, and bringing images and maps to another size."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uqrun.core.pieces import nearest_centres

# What Pillow and tifffile raise for a bad file.
UNREADABLE = (OSError, ValueError, SyntaxError)

Image.MAX_IMAGE_PIXELS = None  # uqrun has limits of its own


def require_within(height: int, width: int, most_pixels: int) -> None:
    if height * width > most_pixels:
        raise ValueError(
            f"its {width}x{height} pixels are past the limit of {most_pixels:,}, "
            "which is higher under dataset.tile"
        )


def open_upright(path: Path, most_pixels: int) -> Image.Image:
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles one that is turned.
    with path.open("rb") as file, Image.open(file) as image:
        require_within(image.height, image.width, most_pixels)
        is_phone_photo = image.format == "MPO"  # a JPEG that may carry a depth map as well
        if getattr(image, "n_frames", 1) > 1 and not is_phone_photo:
            raise ValueError("it has several frames; save each as a file of its own")
        return ImageOps.exif_transpose(image)


def read_image(path: Path, channels: int, most_pixels: int) -> Image.Image:
    return as_shown(open_upright(path, most_pixels), channels)


def as_shown(image: Image.Image, channels: int) -> Image.Image:
    """An ordinary picture as a viewer shows it, grey or RGB."""
    if image.has_transparency_data:
        image = _on_a_ground(image.convert("RGBA"))
    return with_channels(image, channels)


def _on_a_ground(image: Image.Image) -> Image.Image:
    """A white one, unless the drawing is all white itself."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    darkest, _ = on_white.convert("L").getextrema()
    if darkest != 255:
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)


def read_image_as_0_1_did(path: Path, channels: int, most_pixels: int) -> Image.Image:
    """Weights that were trained by that release need their images as they were then."""
    image = open_upright(path, most_pixels)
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
    if values.shape[-2:] == (height, width):
        return values
    rows = nearest_centres(values.shape[-2], height)
    columns = nearest_centres(values.shape[-1], width)
    return values.take(columns, axis=-1).take(rows, axis=-2)


def displayable(images: np.ndarray) -> np.ndarray:
    """[..., channels, H, W] as uint8, with its first three bands or else its first."""
    shown = 3 if images.shape[-3] >= 3 else 1
    return images[..., :shown, :, :].clip(0, 255).astype(np.uint8)

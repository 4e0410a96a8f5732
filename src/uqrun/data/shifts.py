"""Distribution shifts at severities 1 to 5, after Hendrycks and Dietterich (2019) but with uqrun's own strengths."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from uqrun.data.image_set import ImageSet
from uqrun.geometry import affine, warp


def _uniform(positions: Tensor, shape: Sequence[int]) -> Tensor:
    """Noise in (0, 1) that is a hash of image and pixel, so it is the same for any seed, batch size and device."""
    x = torch.arange(math.prod(shape), device=positions.device) + _mix(positions + 1)[:, None]
    return (((_mix(x) >> 9) + 0.5) / 2**23).view(-1, *shape)


def _mix(x: Tensor) -> Tensor:
    for _ in range(2):
        x = (x & 0xFFFFFFFF ^ x >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return x ^ x >> 16


def _noise(images: Tensor, severity: int, positions: Tensor) -> Tensor:
    normal = math.sqrt(2) * torch.erfinv(2 * _uniform(positions, images.shape[1:]) - 1)
    return images + 255 * 0.08 * severity * normal


def _blur(images: Tensor, severity: int, _positions: Tensor) -> Tensor:
    from torchvision.transforms.v2.functional import gaussian_blur

    side = min(images.shape[-2:])
    sigma = severity * max(0.5, side / 200)
    return gaussian_blur(images, [2 * min(math.ceil(3 * sigma), side - 1) + 1] * 2, [sigma, sigma])


def _brightness(images: Tensor, severity: int, _positions: Tensor) -> Tensor:
    return images + 255 * 0.1 * severity


def _contrast(images: Tensor, severity: int, _positions: Tensor) -> Tensor:
    return torch.lerp(images.mean((2, 3), keepdim=True), images, 0.6**severity)


def _fog(images: Tensor, severity: int, positions: Tensor) -> Tensor:
    patches = F.interpolate(_uniform(positions, (1, 4, 4)), images.shape[-2:], mode="bilinear", align_corners=True)
    return images + (220 - images) * 0.18 * severity * (0.5 + 0.5 * patches)


def _pixelate(images: Tensor, severity: int, _positions: Tensor) -> Tensor:
    size = images.shape[-2:]
    coarse = F.interpolate(images, [max(1, round(length / (1 + 0.6 * severity))) for length in size], mode="area")
    return F.interpolate(coarse, size, mode="nearest-exact")


def _jpeg(images: Tensor, severity: int, _positions: Tensor) -> Tensor:
    def recoded(image: np.ndarray) -> np.ndarray:  # the codec runs on the CPU
        picture, file = Image.fromarray(image if image.shape[2] == 3 else image[..., 0]), io.BytesIO()
        picture.save(file, "JPEG", quality=(25, 18, 12, 8, 4)[severity - 1])
        return np.atleast_3d(np.asarray(Image.open(file)))

    originals = images.byte().movedim(1, -1).cpu().numpy()
    return torch.from_numpy(np.array([recoded(image) for image in originals])).movedim(-1, 1).to(images)


CORRUPTIONS: dict[str, Callable[[Tensor, int, Tensor], Tensor]] = {
    "noise": _noise,
    "blur": _blur,
    "brightness": _brightness,
    "contrast": _contrast,
    "fog": _fog,
    "pixelate": _pixelate,
    "jpeg": _jpeg,
}
SHIFTS = ("rotate", *CORRUPTIONS)


def shift(name: str, severity: int, images: Tensor, labels: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """uint8 images and their labels after the shift. `rotate` turns anticlockwise by 22.5 degrees a step."""
    if name == "rotate":
        one = torch.ones(len(images), device=images.device)
        matrix = affine(one * math.radians(22.5 * severity), one, one, 0 * one, 0 * one)
        images, labels = warp(images, labels, matrix, images.shape[-2:])
    else:
        images = CORRUPTIONS[name](images.float(), severity, positions)
    return images.round().clamp(0, 255).byte(), labels


def shifted_sets(test: ImageSet, names: Sequence[str], severities: Sequence[int]) -> dict[str, ImageSet]:
    changes = {f"{name}_{severity}": partial(shift, name, severity) for name in names for severity in severities}
    return {tag: replace(test, change=change, tag=tag) for tag, change in changes.items()}

"""Distribution shifts, after Hendrycks and Dietterich (2019) but with uqrun's own strengths.

A corruption takes float images from 0 to 255, a severity from 1 to 5, and their random numbers.
"""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
lazy from torchvision.transforms.v2.functional import gaussian_blur

from uqrun.core.geometry import affine, warp
from uqrun.core.noise import ImageNoise, to_normal
from uqrun.core.roles import Role

JPEG_QUALITIES = {1: 25, 2: 18, 3: 12, 4: 8, 5: 4}
FOG_GREY = 220


def _gaussian_noise(images: Tensor, severity: int, noise: ImageNoise) -> Tensor:
    normal = to_normal(noise.uniform(images.shape, "noise"))
    return images + 255 * 0.08 * severity * normal


def _blur(images: Tensor, severity: int, _noise: ImageNoise) -> Tensor:
    shorter_side = min(images.shape[-2:])
    sigma = severity * max(0.5, shorter_side / 200)
    radius = min(math.ceil(3 * sigma), shorter_side - 1)
    side = 2 * radius + 1
    return gaussian_blur(images, kernel_size=[side, side], sigma=[sigma, sigma])


def _brightness(images: Tensor, severity: int, _noise: ImageNoise) -> Tensor:
    return images + 255 * 0.1 * severity


def _contrast(images: Tensor, severity: int, _noise: ImageNoise) -> Tensor:
    mean = images.mean(dim=(2, 3), keepdim=True)
    return torch.lerp(mean, images, 0.6**severity)


def _fog(images: Tensor, severity: int, noise: ImageNoise) -> Tensor:
    coarse = noise.uniform((len(images), 1, 4, 4), "fog")
    patches = F.interpolate(coarse, images.shape[-2:], mode="bilinear", align_corners=True)
    return images + (FOG_GREY - images) * 0.18 * severity * (0.5 + 0.5 * patches)


def _pixelate(images: Tensor, severity: int, _noise: ImageNoise) -> Tensor:
    size = images.shape[-2:]
    block = 1 + 0.6 * severity
    coarse_size = [max(1, round(length / block)) for length in size]
    coarse = F.interpolate(images, coarse_size, mode="area")
    return F.interpolate(coarse, size, mode="nearest-exact")


def _jpeg(images: Tensor, severity: int, _noise: ImageNoise) -> Tensor:
    def recoded(pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[2] not in (1, 3):
            return np.dstack([recoded(band) for band in np.dsplit(pixels, pixels.shape[2])])
        is_grey = pixels.shape[2] == 1
        picture = Image.fromarray(pixels[..., 0] if is_grey else pixels)
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=JPEG_QUALITIES[severity])
        return np.atleast_3d(np.asarray(Image.open(file)))

    originals = images.clamp(0, 255).byte().movedim(1, -1).cpu().numpy()
    copies = np.array([recoded(pixels) for pixels in originals])
    return torch.from_numpy(copies).movedim(-1, 1).to(images)


CORRUPTIONS: dict[str, Callable[[Tensor, int, ImageNoise], Tensor]] = {
    "noise": _gaussian_noise,
    "blur": _blur,
    "brightness": _brightness,
    "contrast": _contrast,
    "fog": _fog,
    "pixelate": _pixelate,
    "jpeg": _jpeg,
}
SHIFTS = ("rotate", *CORRUPTIONS)


@dataclass(frozen=True)
class Shift:
    name: str
    severity: int

    @property
    def set_name(self) -> str:
        return f"{self.name}_{self.severity}"

    @property
    def role(self) -> Role:
        return Role("shifted", self.name, self.severity)

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The images, in the type that they had, and their labels, after the shift."""
        is_8_bit = images.dtype == torch.uint8
        if self.role.is_rotated:
            images, labels = _rotate(images, labels, degrees=self.role.strength)
        else:
            noise = ImageNoise(images, seed=None)  # the same for every run
            images = CORRUPTIONS[self.name](images.float(), self.severity, noise)
        return images.round().clamp(0, 255).byte() if is_8_bit else images, labels


def _rotate(images: Tensor, labels: Tensor, degrees: float) -> tuple[Tensor, Tensor]:
    """Anticlockwise."""
    ones = torch.ones(len(images), device=images.device)
    zeros = torch.zeros_like(ones)
    matrix = affine(angle=ones * math.radians(degrees), scale=ones, mirror=ones, dx=zeros, dy=zeros)
    return warp(images, labels, matrix, images.shape[-2:])

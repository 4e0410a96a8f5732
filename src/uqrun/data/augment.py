"""Training augmentation: one warp of the whole batch, with each image's own random parameters."""

import math
from dataclasses import asdict, dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from uqrun.core.geometry import affine, warp
from uqrun.errors import Refusal

Size = tuple[PositiveInt, PositiveInt]


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    crop: Size | None
    flip: bool
    shift: NonNegativeInt  # pixels
    rotate: Annotated[float, Field(ge=0, le=180)]  # degrees
    zoom: Annotated[float, Field(ge=0, lt=1)]  # the side shown is 1 ± zoom times the image's
    zoom_probability: Annotated[float, Field(ge=0, le=1)]
    scale: tuple[PositiveFloat, PositiveFloat] | None  # magnifications, in place of `zoom`
    jitter: Annotated[float, Field(ge=0, le=1)]  # brightness, contrast and saturation: 1 ± this

    @classmethod
    def none(cls) -> Augmentation:
        return cls(
            crop=None,
            flip=False,
            shift=0,
            rotate=0,
            zoom=0,
            zoom_probability=1,
            scale=None,
            jitter=0,
        )

    def __post_init__(self) -> None:
        if self.scale and self.scale[0] > self.scale[1]:
            raise Refusal("dataset.scale must be [LOW,HIGH], such as [0.5,2].")

    def effective_settings(self) -> dict[str, object]:
        """Without those that change nothing."""
        settings = asdict(self)
        if self.scale:
            del settings["zoom"]
        elif not self.zoom:
            del settings["zoom_probability"]
        return settings

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self.jitter:
            images = _jittered(images, self.jitter)
        if not (self.crop or self.flip or self.shift or self.rotate or self.zoom or self.scale):
            return images, labels
        height, width = images.shape[-2:]
        shown_height, shown_width = self.crop or (height, width)
        uniform = torch.rand(6, len(images), device=images.device)
        for_angle, for_zoom, whether_to_zoom, whether_to_flip, for_y, for_x = uniform

        flipped = whether_to_flip < (0.5 if self.flip else 0)
        scale = torch.where(whether_to_zoom < self.zoom_probability, self._side_shown(for_zoom), 1)
        matrix = affine(
            angle=_either_way(for_angle) * math.radians(self.rotate),
            scale=scale,
            mirror=1 - 2 * flipped.float(),
            dx=self._offset(for_x, spare=width - shown_width * scale),
            dy=self._offset(for_y, spare=height - shown_height * scale),
        )
        return warp(images, labels, matrix, (shown_height, shown_width))

    def _side_shown(self, uniform: Tensor) -> Tensor:
        """In the image's pixels, for each pixel of the result."""
        if self.scale:
            low, high = self.scale
            return 1 / (low + uniform * (high - low))
        return 1 + _either_way(uniform) * self.zoom

    def _offset(self, uniform: Tensor, spare: Tensor) -> Tensor:
        """In whole steps from the edge of the room, so that crops and shifts blur no pixel."""
        room = spare.clamp(min=0).floor() + 2 * self.shift
        return (uniform * (room + 1)).floor() - room / 2


def _jittered(images: Tensor, amount: float) -> Tensor:
    """8-bit images stay within their range. Deeper ones were never bound by it."""
    uniform = torch.rand(3, len(images), 1, 1, 1, device=images.device)
    brightness, contrast, saturation = 1 + _either_way(uniform) * amount
    changed = images.float() * brightness
    changed = torch.lerp(changed.mean(dim=(1, 2, 3), keepdim=True), changed, contrast)
    if images.shape[1] == 3:
        changed = torch.lerp(changed.mean(dim=1, keepdim=True), changed, saturation)
    return changed if images.is_floating_point() else changed.clamp_(0, 255)


def _either_way(uniform: Tensor) -> Tensor:
    """From -1 to 1."""
    return 2 * uniform - 1

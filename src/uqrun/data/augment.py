"""Training augmentation: one warp of the whole batch, with each image's own random parameters."""

import math
from dataclasses import asdict, dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from uqrun.core.geometry import affine, warp

Size = tuple[PositiveInt, PositiveInt]


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    crop: Size | None
    flip: bool
    shift: NonNegativeInt  # pixels
    rotate: Annotated[float, Field(ge=0, le=180)]  # degrees
    zoom: Annotated[float, Field(ge=0, lt=1)]  # the side shown is 1 ± zoom times the image's
    zoom_probability: Annotated[float, Field(ge=0, le=1)]

    def effective_settings(self) -> dict[str, object]:
        """Without those that change nothing."""
        settings = asdict(self)
        if not self.zoom:
            del settings["zoom_probability"]
        return settings

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if not (self.crop or self.flip or self.shift or self.rotate or self.zoom):
            return images, labels
        height, width = images.shape[-2:]
        shown_height, shown_width = self.crop or (height, width)
        uniform = torch.rand(6, len(images), device=images.device)
        for_angle, for_zoom, whether_to_zoom, whether_to_flip, for_y, for_x = uniform

        zoomed = whether_to_zoom < self.zoom_probability
        flipped = whether_to_flip < (0.5 if self.flip else 0)
        scale = 1 + _either_way(for_zoom) * self.zoom * zoomed
        matrix = affine(
            angle=_either_way(for_angle) * math.radians(self.rotate),
            scale=scale,
            mirror=1 - 2 * flipped.float(),
            dx=self._offset(for_x, spare=width - shown_width * scale),
            dy=self._offset(for_y, spare=height - shown_height * scale),
        )
        return warp(images, labels, matrix, (shown_height, shown_width))

    def _offset(self, uniform: Tensor, spare: Tensor) -> Tensor:
        """In whole steps from the edge of the room, so that crops and shifts blur no pixel."""
        room = spare.clamp(min=0).floor() + 2 * self.shift
        return (uniform * (room + 1)).floor() - room / 2


def _either_way(uniform: Tensor) -> Tensor:
    """From -1 to 1."""
    return 2 * uniform - 1

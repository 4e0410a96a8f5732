"""Training augmentation: one warp of the whole batch, with each image's own random parameters."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from uqrun.geometry import affine, warp

Size = tuple[PositiveInt, PositiveInt]


@dataclass(kw_only=True)
class Augmentation:
    crop: Size | None = None
    flip: bool = False
    shift: NonNegativeInt = 0  # pixels
    rotate: Annotated[float, Field(ge=0, le=180)] = 0  # degrees
    zoom: Annotated[float, Field(ge=0, lt=1)] = 0  # the side shown is 1 ± zoom times the image's
    zoom_probability: Annotated[float, Field(ge=0, le=1)] = 1

    def augment(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if not (self.crop or self.flip or self.shift or self.rotate or self.zoom):
            return images, labels
        size = self.crop or images.shape[-2:]
        turn, zoom, zoomed, mirror, *moves = torch.rand(6, len(images), device=images.device)
        scale = 1 + (2 * zoom - 1) * self.zoom * (zoomed < self.zoom_probability)
        offsets = []
        for move, length, shown in zip(moves, images.shape[-2:], size):
            # Whole steps from the edge of the free room, so that crops and shifts copy pixels without blurring them.
            room = (length - shown * scale).clamp(min=0).floor() + 2 * self.shift
            offsets.append((move * (room + 1)).floor() - room / 2)
        sign = 1 - 2 * (mirror < 0.5 * self.flip).float()
        matrix = affine((2 * turn - 1) * math.radians(self.rotate), scale, sign, offsets[1], offsets[0])
        return warp(images, labels, matrix, size)

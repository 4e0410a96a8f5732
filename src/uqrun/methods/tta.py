"""Test-time augmentation (Ayhan and Berens, 2018; Wang et al., 2019): a draw sees another view."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from uqrun.core.geometry import affine, sampling_grid
from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models.weights import State
from uqrun.training.trainer import Trainer


class View(NamedTuple):
    """The point (x, y) of the image appears at (mirror * zoom * x + dx, zoom * y + dy)."""

    zoom: float
    mirror: float  # 1 or -1
    dx: float
    dy: float

    def inverse(self) -> View:
        zoom, mirror, dx, dy = self
        return View(1 / zoom, mirror, dx=-mirror * dx / zoom, dy=-dy / zoom)


@dataclass(kw_only=True)
class Tta(Method):
    """The first view is the image itself. Every second is mirrored, if training flips images."""

    num_estimators: int = 8
    shift: Annotated[float, Field(ge=0, le=0.5)]  # as a share of the side
    scale: Annotated[float, Field(ge=0, le=0.5)]

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not (self.shift or self.scale or task.flip):
            raise Refusal(
                "method=tta has nothing to vary. Set method.shift or method.scale above 0."
            )

    def fit(self, trainer: Trainer) -> State:
        task = trainer.data.task
        height, width = task.size
        amounts = 2 * torch.rand(3, self.num_estimators) - 1
        mirror = torch.ones(self.num_estimators)
        plain_views = 2 if task.flip else 1  # the image, and its mirror image
        amounts[:, :plain_views] = 0
        if task.flip:
            mirror[1::2] = -1
        for_zoom, for_x, for_y = amounts
        zoom = 1 + for_zoom * self.scale
        dx = (for_x * self.shift * width).round()
        dy = (for_y * self.shift * height).round()
        return {"views": torch.stack([zoom, mirror, dx, dy], dim=1)}

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        super().setup(network, state, task)
        self.views = [View(*values) for values in state["views"].tolist()]
        self.task = task

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        size = self.task.size
        for view in self.views:
            if self.task.segmentation:
                outputs = self.network(_resample(x, view.inverse(), _size_that_holds(view, size)))
                yield _resample(outputs, view, size)
            else:
                yield self.network(_resample(x, view.inverse(), size))


def _size_that_holds(view: View, size: tuple[int, int]) -> tuple[int, int]:
    """A mask needs every pixel predicted, so its view gets a margin that holds the whole image."""

    def with_margins(length: int, move: float) -> int:
        overhang = length * (view.zoom - 1) / 2 + abs(move)
        return length + 2 * math.ceil(max(0, overhang))

    height, width = size
    return with_margins(height, view.dy), with_margins(width, view.dx)


def _resample(x: Tensor, view: View, size: tuple[int, int]) -> Tensor:
    """Each pixel of the result reads `x` at the point to which `view` sends it."""
    # Filled in on the device, since copying them there would make the host wait.
    zoom, mirror, dx, dy = (torch.full((1,), value, device=x.device) for value in view)
    matrix = affine(angle=torch.zeros_like(zoom), scale=zoom, mirror=mirror, dx=dx, dy=dy)
    grid = sampling_grid(matrix, x.shape[-2:], size).expand(len(x), -1, -1, -1)
    return F.grid_sample(x.float(), grid, padding_mode="border", align_corners=False)

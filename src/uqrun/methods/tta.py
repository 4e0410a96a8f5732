"""Test-time augmentation (Ayhan and Berens, 2018; Wang et al., 2019): each draw sees another view of the image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from uqrun.errors import Refusal
from uqrun.geometry import affine, sampling_grid
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models.weights import State
from uqrun.task import Task
from uqrun.training.trainer import Trainer


def _moved(x: Tensor, scale: float, mirror: float, dx: float, dy: float, size: tuple[int, ...]) -> Tensor:
    matrix = affine(*torch.tensor([[0], [scale], [mirror], [dx], [dy]], device=x.device))
    grid = sampling_grid(matrix, x.shape[-2:], size).expand(len(x), -1, -1, -1)
    return F.grid_sample(x.float(), grid, padding_mode="border", align_corners=False)


@dataclass
class Tta(Method):
    """The first view is the image itself. Every second one is mirrored, if the data set trains with flips."""

    num_estimators: int = 8
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.04  # as a share of the side
    scale: Annotated[float, Field(ge=0, le=0.5)] = 0.1

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not (self.shift or self.scale or task.flip):
            raise Refusal("method=tta has nothing to vary. Set method.shift or method.scale above 0.")

    def fit(self, trainer: Trainer) -> State:
        task = trainer.data.task
        zoom, dx, dy = 2 * torch.rand(3, self.num_estimators) - 1
        for values in zoom, dx, dy:
            values[: 1 + task.flip] = 0
        mirror = 1 - 2 * (torch.arange(self.num_estimators) % 2) * task.flip
        moves = [(move * self.shift * length).round() for move, length in zip((dx, dy), reversed(task.size))]
        return {"views": torch.stack([1 + zoom * self.scale, mirror, *moves], dim=1)}

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        super().setup(network, state, task)
        self.views, self.task = state["views"].tolist(), task

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        size = self.task.size
        for zoom, mirror, dx, dy in self.views:
            # A mask needs every pixel predicted, so its view gets a margin that holds the whole image.
            margins = [math.ceil(max(0, length * (zoom - 1) / 2 + abs(move))) for length, move in zip(size, (dy, dx))]
            canvas = tuple(length + 2 * margin * self.task.segmentation for length, margin in zip(size, margins))
            outputs = self.network(_moved(x, 1 / zoom, mirror, -mirror * dx / zoom, -dy / zoom, canvas))
            yield _moved(outputs, zoom, mirror, dx, dy, size) if self.task.segmentation else outputs

"""A frozen pretrained backbone from timm, with a linear head."""

import copy
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.fx
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.models import from_timm
from uqrun.models.dropout import QuickDropout, Rate
from uqrun.models.pretrained import Size, input_size, renormalise_input, resize_input

MIN_SIZE_FOR_IMAGES = 224
MIN_SIZE_FOR_MASKS = 336
# The loss is taken at this many points along the side of a patch. Every pixel would cost far more.
TRAINED_POINTS_PER_PATCH = 4


class Features(nn.Module):
    """[B, D] for labels, and [B, D, h, w] for masks."""

    def __init__(self, network: Any, *, as_map: bool) -> None:
        super().__init__()
        self.network = network
        self.as_map = as_map

    def forward(self, x: Tensor) -> Tensor:
        if not self.as_map:
            return self.network(x)
        (last,) = self.network.forward_intermediates(
            x, indices=1, norm=True, output_fmt="NCHW", intermediates_only=True
        )
        return last


class _Result(NamedTuple):
    x: Tensor
    under_autocast: bool
    features: Tensor

    def is_for(self, x: Tensor) -> bool:
        """Each member's set-up tries the same single image, several times over."""
        if self.under_autocast != _is_autocast(x):
            return False
        return self.x is x or (len(x) == 1 and x.is_cpu and self.x.is_cpu and self.x.equal(x))


def _is_autocast(x: Tensor) -> bool:
    return torch.is_autocast_enabled(x.device.type)


class FrozenBackbone(nn.Module):
    """It does not run for the input that it had last, nor for images whose features are `kept`."""

    is_frozen_for_good = True
    stays_whole = True
    kept: Callable[[Tensor], Tensor | None] | None = None

    def __init__(self, features: Features, description: object) -> None:
        super().__init__()
        self.features = features.eval().requires_grad_(requires_grad=False)
        self.description = description  # with its weights, all that its outputs depend on
        self._last: _Result | None = None

    def train(self, mode: bool = True) -> FrozenBackbone:
        return super().train(mode=False)

    def forward(self, x: Tensor) -> Tensor:
        if self._last is None or not self._last.is_for(x):
            self._last = _Result(x, _is_autocast(x), self._look_up_or_run(x))
        return self._last.features

    @torch._disable_dynamo  # torch.compiler.disable would import the compiler with this file
    @torch.no_grad()
    def _look_up_or_run(self, x: Tensor) -> Tensor:
        found = self.kept(x) if self.kept else None
        return self.features(x).float() if found is None else found


class Probe(nn.Module):
    """Batch norm puts any backbone's features on one scale, so that one learning rate suits all."""

    def __init__(
        self,
        task: Task,
        name: str,
        pretrained: bool,
        dropout: Rate,
        normalise: bool,
        min_size: NonNegativeInt,
        max_size: PositiveInt,
    ) -> None:
        super().__init__()
        network = copy.deepcopy(_loaded(name, task, pretrained=pretrained))
        if task.segmentation and not hasattr(network, "forward_intermediates"):
            raise Refusal(f"model.name: timm gives no feature map of {name}. Choose another.")
        features = Features(network, as_map=task.segmentation)
        if normalise:
            renormalise_input(features, task, from_timm.normalisation_of(network))
        size = from_timm.size_for(network, _bounded(task.size, min_size, max_size))
        resize_input(features, size)
        self.backbone = FrozenBackbone(features, description=[name, size, normalise])

        width = _width_of(network, task)
        classes = len(task.classes)
        self.segmentation = task.segmentation
        self.norm = (nn.BatchNorm2d if task.segmentation else nn.BatchNorm1d)(width, affine=False)
        self.dropout = QuickDropout(dropout)
        self.head = nn.Conv2d(width, classes, 1) if task.segmentation else nn.Linear(width, classes)

    @staticmethod
    def usual_min_size(task: Task) -> int:
        return MIN_SIZE_FOR_MASKS if task.segmentation else MIN_SIZE_FOR_IMAGES

    def forward(self, x: Tensor) -> Tensor:
        logits = self.head(self.dropout(self.norm(self.backbone(x))))
        return enlarged(logits, x, self.training) if self.segmentation else logits


@torch.fx.wrap
def enlarged(logits: Tensor, x: Tensor, training: bool) -> Tensor:
    size = list(x.shape[2:])
    if training:
        points = (TRAINED_POINTS_PER_PATCH * patches for patches in logits.shape[2:])
        size = list(map(min, size, points))
    return F.interpolate(logits, size, mode="bilinear")


@lru_cache(maxsize=1)
def _loaded(name: str, task: Task, *, pretrained: bool) -> Any:
    """Once for all members and seeds, which share even a random backbone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return from_timm.create(name, task, pretrained=pretrained, classes=0, any_size=True)


def _bounded(size: Size, min_size: int, max_size: int) -> Size:
    """In its own shape, with the shorter side within the two."""
    factor = min(1, max_size / min(size))
    height, width = (round(side * factor) for side in size)
    return input_size((height, width), min_size=min(min_size, max_size))


def _width_of(network: Any, task: Task) -> int:
    if task.segmentation:
        return network.feature_info[-1]["num_chs"]
    return network.head_hidden_size

"""Giving a pretrained network the input that it expects. Hooks do it, so no weight is renamed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn
lazy from timm.models import adapt_input_conv

from uqrun.core.geometry import scale_and_offset
from uqrun.core.task import Task

Size = tuple[int, int]
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Normalisation:
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD


def input_settings_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a `model` group that the weights depend on, and that their shapes do not show."""
    return {
        key: settings[key] for key in ("normalise", "min_size", "native_size") if key in settings
    }


def input_size(size: Size, *, min_size: int = 0, multiple: int = 1) -> Size:
    """Enlarged until the shorter side is `min_size`, and rounded to whole patches."""
    factor = max(1, min_size / min(size))
    height, width = (max(1, round(side * factor / multiple)) * multiple for side in size)
    return height, width


def resize_input(network: nn.Module, size: Size, *, as_other_tools: bool = False) -> None:
    """Bicubic, which gives far better features of a thumbnail than the usual bilinear does."""
    mode = "bilinear" if as_other_tools else "bicubic"
    network.register_forward_pre_hook(partial(_resize, size, mode))


def renormalise_input(network: nn.Module, task: Task, expected: Normalisation) -> None:
    """From the data set's mean and deviation to the network's. Further bands keep their own."""
    if task.channels not in (1, 3):
        return
    mean = torch.tensor(expected.mean, dtype=torch.float64)
    std = torch.tensor(expected.std, dtype=torch.float64)
    if task.channels == 1:
        mean = mean.mean(dim=0, keepdim=True)
        std = std.mean(dim=0, keepdim=True)
    if (tuple(mean.tolist()), tuple(std.tolist())) == (task.mean, task.std):
        return
    # The network's values, in the units of the data set's input.
    unit = torch.tensor(task.std, dtype=torch.float64)
    centre = (mean - torch.tensor(task.mean, dtype=torch.float64)) / unit
    hook = partial(_normalise, tuple(centre.tolist()), tuple((std / unit).tolist()))
    network.register_forward_pre_hook(hook)


@torch.no_grad()
def take_channels(network: nn.Module, channels: int) -> None:
    """Change an RGB network's first convolution as timm does: by summing or repeating it."""
    if channels == 3:
        return
    for module in network.modules():
        if getattr(module, "num_channels", None) == 3:  # transformers' layers check it
            module.num_channels = channels  # type: ignore[assignment]
    first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    first.weight = nn.Parameter(adapt_input_conv(channels, first.weight))
    first.in_channels = channels


def _resize(size: Size, mode: str, _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return resized(inputs[0], size, mode)


def _normalise(
    mean: tuple[float, ...], std: tuple[float, ...], _module: nn.Module, inputs: tuple[Tensor]
) -> Tensor:
    return normalised(inputs[0], mean, std)


@torch.fx.wrap
def resized(x: Tensor, size: Size, mode: str) -> Tensor:
    if x.shape[-2:] == size:
        return x
    return F.interpolate(x, size, mode=mode, antialias=True)


@torch.fx.wrap
def normalised(x: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    scale, offset = scale_and_offset(mean, std, white=1, device=x.device)
    return torch.addcmul(offset, x, scale)

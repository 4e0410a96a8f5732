"""Dropout as a layer, and as hooks, which leave a network's state dict as it was."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated

import torch.fx
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from uqrun.errors import Refusal, suggest

Rate = Annotated[float, Field(ge=0, lt=1)]


class QuickDropout(nn.Dropout):
    """On the CPU, torch draws a whole random number for each unit. This draws one for four."""

    stays_whole = True  # as torch's does, so that a method finds it in a traced network

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        numbers = torch.randint(-(2**63), 2**63 - 1, [math.ceil(x.numel() / 4)])
        quarters = numbers.view(torch.int16)[: x.numel()].view(x.shape)
        is_kept = quarters >= math.floor((self.p - 0.5) * 2**16)
        return (x * is_kept).div_(1 - self.p)


@torch.fx.wrap
def drop(x: Tensor, rate: float, training: bool) -> Tensor:
    """Whole channels of a feature map, and single units of anything else."""
    if x.ndim == 4:
        return F.dropout2d(x, rate, training)
    return F.dropout(x, rate, training)


def add_before(module: nn.Module, rate: float) -> None:
    module.register_forward_pre_hook(partial(_drop_input, rate))


def add_after(network: nn.Module, patterns: Sequence[str], rate: float) -> None:
    """Each pattern is a module's name, in which `*` stands for one part of it."""
    modules = {name: module for name, module in network.named_modules() if name}
    for pattern in patterns:
        names = [name for name in modules if _matches(name, pattern)]
        if not names:
            hint = suggest(pattern, modules)
            raise Refusal(f"model.dropout_after: the network has no module {pattern}. {hint}")
        for name in names:
            modules[name].register_forward_hook(partial(_drop_output, rate))


def _matches(name: str, pattern: str) -> bool:
    same_depth = name.count(".") == pattern.count(".")
    return same_depth and fnmatchcase(name, pattern)


def _drop_input(rate: float, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return drop(inputs[0], rate, module.training)


def _drop_output(rate: float, module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    return drop(output, rate, module.training)

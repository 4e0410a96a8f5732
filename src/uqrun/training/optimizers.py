"""Optimizers, and their learning rates as a function of the step, which leaves no schedule state to save."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

# Adam is made capturable on CUDA so that it takes its rate from a tensor. Warm-up steps are not captured, rightly.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")


@dataclass(kw_only=True)
class Optimizer:
    lr: PositiveFloat
    weight_decay: NonNegativeFloat = 0
    schedule: Literal["constant", "step", "cosine", "one_cycle"] = "constant"
    step_epochs: PositiveInt = 20
    step_factor: Annotated[float, Field(gt=0, le=1)] = 0.1

    def create(self, parameters: Iterable[Tensor], lr: Tensor) -> torch.optim.Optimizer:
        """`lr` is a tensor that the loop changes in place."""
        raise NotImplementedError

    def rate(self, epoch: int, progress: float) -> float:
        """`progress` is the share of all steps that are done."""
        if self.schedule == "step":
            return self.lr * self.step_factor ** (epoch // self.step_epochs)
        if self.schedule == "cosine":
            return self.lr * _descent(progress)
        if self.schedule == "one_cycle":  # Smith and Topin (2019), without the cycle in momentum
            rising = 1 - 0.96 * _descent(progress / 0.3)
            return self.lr * (rising if progress < 0.3 else _descent((progress - 0.3) / 0.7))
        return self.lr


def _descent(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


@dataclass(kw_only=True)
class Adam(Optimizer):
    def create(self, parameters: Iterable[Tensor], lr: Tensor) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, lr, weight_decay=self.weight_decay, fused=True, capturable=lr.is_cuda)


@dataclass(kw_only=True)
class AdamW(Optimizer):
    def create(self, parameters: Iterable[Tensor], lr: Tensor) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, lr, weight_decay=self.weight_decay, fused=True, capturable=lr.is_cuda)


@dataclass(kw_only=True)
class Sgd(Optimizer):
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9

    def create(self, parameters: Iterable[Tensor], lr: Tensor) -> torch.optim.Optimizer:
        parameters = list(parameters)
        optimizer = torch.optim.SGD(parameters, lr, self.momentum, weight_decay=self.weight_decay, fused=True)
        # Fused SGD would leave these uninitialised if the fp16 scaler skipped its first step.
        for parameter in parameters if self.momentum else ():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer

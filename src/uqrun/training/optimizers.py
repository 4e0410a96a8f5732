"""Optimizers. A learning rate is a function of the step, which leaves no schedule state to save."""

import math
import warnings
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

# On CUDA, Adam must be capturable to take its rate from a tensor, whether or not it is captured.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")

WARM_UP_SHARE = 0.3  # of the steps, in which one_cycle rises
WARM_UP_RISE = 0.96  # the share of the peak by which it rises


@dataclass(kw_only=True)
class Optimizer:
    lr: PositiveFloat
    weight_decay: NonNegativeFloat
    schedule: Literal["constant", "step", "cosine", "one_cycle"]
    step_epochs: PositiveInt
    step_factor: Annotated[float, Field(gt=0, le=1)]

    @classmethod
    def constant(cls, **settings: Any) -> "Optimizer":
        return cls(schedule="constant", step_epochs=1, step_factor=1, **settings)

    def effective_settings(self) -> dict[str, object]:
        """With its kind, and without the settings that change nothing."""
        settings = {"kind": type(self).__name__, **asdict(self)}
        if self.schedule != "step":
            del settings["step_epochs"], settings["step_factor"]
        return {
            key: float(value) if type(value) is int else value for key, value in settings.items()
        }

    def create(self, parameters: list[Tensor], lr: Tensor) -> torch.optim.Optimizer:
        """`lr` is a tensor that the loop changes in place."""
        raise NotImplementedError

    def rate(self, epoch: int, progress: float) -> float:
        """`progress` is the share of all steps that are done."""
        if self.schedule == "step":
            return self.lr * self.step_factor ** (epoch // self.step_epochs)
        if self.schedule == "cosine":
            return self.lr * _cosine_descent(progress)
        if self.schedule == "one_cycle":
            return self.lr * _one_cycle(progress)
        return self.lr


def _cosine_descent(progress: float) -> float:
    """From 1 to 0."""
    return (1 + math.cos(math.pi * progress)) / 2


def _one_cycle(progress: float) -> float:
    """Smith and Topin (2019), without the cycle in momentum."""
    if progress < WARM_UP_SHARE:
        return 1 - WARM_UP_RISE * _cosine_descent(progress / WARM_UP_SHARE)
    return _cosine_descent((progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))


@dataclass(kw_only=True)
class Adam(Optimizer):
    def create(self, parameters: list[Tensor], lr: Tensor) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            parameters, lr, weight_decay=self.weight_decay, fused=True, capturable=lr.is_cuda
        )


@dataclass(kw_only=True)
class AdamW(Optimizer):
    def create(self, parameters: list[Tensor], lr: Tensor) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            parameters, lr, weight_decay=self.weight_decay, fused=True, capturable=lr.is_cuda
        )


@dataclass(kw_only=True)
class Sgd(Optimizer):
    momentum: Annotated[float, Field(ge=0, lt=1)]

    def create(self, parameters: list[Tensor], lr: Tensor) -> torch.optim.Optimizer:
        optimizer = torch.optim.SGD(
            parameters, lr, momentum=self.momentum, weight_decay=self.weight_decay, fused=True
        )
        if self.momentum:
            # Fused SGD would leave these uninitialised if the fp16 scaler skipped its first step.
            for parameter in parameters:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer

"""Optimizers. A learning rate is a function of the step, which leaves no schedule state to save."""

import math
import warnings
from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

# On CUDA, Adam must be capturable to take its rate from a tensor, whether or not it is captured.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")

WARM_UP_SHARE = 0.3  # of the steps, in which one_cycle rises
WARM_UP_RISE = 0.96  # the share of the peak by which it rises
POLY_POWER = 0.9  # as in DeepLab (Chen et al., 2018)


@dataclass(kw_only=True)
class Optimizer:
    lr: PositiveFloat | Literal["auto"]  # `rates.suited_to` makes numbers of this and the next
    backbone_lr: NonNegativeFloat | None = None  # as a multiple of `lr`
    weight_decay: NonNegativeFloat
    schedule: Literal["constant", "step", "cosine", "one_cycle", "poly"]
    step_epochs: PositiveInt
    step_factor: Annotated[float, Field(gt=0, le=1)]

    fine_tuning_lr: ClassVar[float] = 1e-3

    @classmethod
    def constant(cls, **settings: Any) -> Optimizer:
        return cls(schedule="constant", step_epochs=1, step_factor=1, **settings)

    def effective_settings(self) -> dict[str, object]:
        """With its kind, and without the settings that change nothing."""
        settings = {"kind": type(self).__name__, **asdict(self)}
        if self.schedule != "step":
            del settings["step_epochs"], settings["step_factor"]
        return {
            key: float(value) if type(value) is int else value for key, value in settings.items()
        }

    def rates_in_words(self) -> str:
        if self.backbone_lr in (None, 0, 1):
            return f"{self.lr:g}"
        return f"{self.lr:g}, and in the backbone at {self.backbone_lr:g} times that"

    def create(self, parameters: list[Any], lr: Tensor) -> torch.optim.Optimizer:
        """For tensors, or groups of them. `lr` is a tensor that the loop changes in place."""
        raise NotImplementedError

    def rate(self, epoch: int, progress: float) -> float:
        """`progress` is the share of all steps that are done."""
        peak = float(self.lr)
        if self.schedule == "step":
            return peak * self.step_factor ** (epoch // self.step_epochs)
        if self.schedule == "cosine":
            return peak * _cosine_descent(progress)
        if self.schedule == "one_cycle":
            return peak * _one_cycle(progress)
        if self.schedule == "poly":
            return peak * (1 - progress) ** POLY_POWER
        return peak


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
    def create(self, parameters: list[Any], lr: Tensor) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            parameters, lr, weight_decay=self.weight_decay, fused=True, capturable=lr.is_cuda
        )


@dataclass(kw_only=True)
class AdamW(Optimizer):
    def create(self, parameters: list[Any], lr: Tensor) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            parameters, lr, weight_decay=self.weight_decay, fused=True, capturable=lr.is_cuda
        )


@dataclass(kw_only=True)
class Sgd(Optimizer):
    momentum: Annotated[float, Field(ge=0, lt=1)]
    nesterov: bool = False

    fine_tuning_lr: ClassVar[float] = 1e-2

    def create(self, parameters: list[Any], lr: Tensor) -> torch.optim.Optimizer:
        optimizer = torch.optim.SGD(
            parameters,
            lr,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            nesterov=self.nesterov and self.momentum > 0,
            fused=True,
        )
        if self.momentum:
            # Fused SGD would leave these uninitialised if the fp16 scaler skipped its first step.
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer

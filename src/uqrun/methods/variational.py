"""Bayes by backprop (Blundell et al., 2015): independent Gaussian weights, with a Gaussian prior.

The KL term is divided by the number of training images, also for masks. Biases stay plain numbers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn.utils import parametrize

from uqrun.core.task import Task
from uqrun.methods.base import Method
from uqrun.models.copies import duplicate
from uqrun.models.dataflow import calls_that_count
from uqrun.models.fx import SplitNetwork, for_inference, split_before
from uqrun.models.layers import Layer, last_layer
from uqrun.models.weights import State, stack, unstack
from uqrun.training.hook import TrainingHook
from uqrun.training.trainer import Trainer


class GaussianWeight(nn.Module):
    """A parametrization: the layer's own weight is the mean. Evaluation adds `offset`, if any."""

    offset: Tensor | None = None

    def __init__(self, mean: Tensor, initial_std: float, key: str) -> None:
        super().__init__()
        self.key = key  # of its offsets in a run's state, since copies rename their modules
        self.initial_std = initial_std
        # From zero, so that weight decay draws the deviation back to where it began, not to 1.
        self.log_growth = nn.Parameter(torch.zeros_like(mean))

    def noise(self) -> Tensor:
        std = self.initial_std * self.log_growth.exp()
        return std * torch.randn(std.shape, device=std.device)

    def forward(self, mean: Tensor) -> Tensor:
        offset = self.noise() if self.training else self.offset
        return mean if offset is None else mean + offset

    def kl(self, mean: Tensor, prior_std: float) -> Tensor:
        """From N(0, prior_std²), summed over the weights."""
        log_ratio = self.log_growth + math.log(self.initial_std / prior_std)
        second_moment = (2 * log_ratio).exp() + (mean / prior_std).square()
        return ((second_moment - 1) / 2 - log_ratio).sum()


@dataclass(frozen=True)
class GaussianWeights(TrainingHook):
    layers: Literal["last", "all"]
    prior_std: float
    initial_std: float

    def convert(self, network: nn.Module, task: Task) -> nn.Module:
        chosen = [last_layer(network, task, "method=variational")]
        if self.layers == "all":
            modules = dict.fromkeys(call.module for call in calls_that_count(network, task))
            chosen = [one for one in modules if isinstance(one, Layer) and one.weight.requires_grad]
        for number, layer in enumerate(chosen):
            gaussian = GaussianWeight(layer.weight, self.initial_std, f"layer_{number}").eval()
            parametrize.register_parametrization(layer, "weight", gaussian)
        return network.eval()

    def penalty(self, network: nn.Module, training_images: int) -> Tensor:
        terms = [
            gaussian.kl(layer.parametrizations.weight.original, self.prior_std)
            for layer, gaussian in _gaussians(network).items()
        ]
        return torch.stack(terms).sum() / training_images


@dataclass(kw_only=True)
class Variational(Method):
    num_estimators: int = 10
    layers: Literal["last", "all"]
    prior_std: PositiveFloat
    initial_std: PositiveFloat

    def training_hook(self) -> TrainingHook:
        return GaussianWeights(self.layers, self.prior_std, self.initial_std)

    def fit(self, trainer: Trainer) -> State:
        gaussians = _gaussians(trainer.network()).values()
        draws = range(self.num_estimators)
        return stack([{one.key: one.noise() for one in gaussians} for _ in draws])

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        fast = for_inference(duplicate(network), task)
        self.gaussians = _gaussians(fast)
        self.split: SplitNetwork = split_before(fast, task, list(self.gaussians))
        self.offsets = unstack(state)

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        features = self.split.prefix(x)
        for offsets in self.offsets:
            self._set(offsets)
            outputs = self.split.suffix(*features)
            self._set({})
            yield outputs

    def _set(self, offsets: State) -> None:
        for gaussian in self.gaussians.values():
            gaussian.offset = offsets.get(gaussian.key)


def _gaussians(network: nn.Module) -> dict[Any, GaussianWeight]:
    """By the layer whose weight each one varies."""
    return {
        layer: module
        for layer in network.modules()
        if parametrize.is_parametrized(layer, "weight")
        for module in layer.get_submodule("parametrizations.weight").children()
        if isinstance(module, GaussianWeight)
    }

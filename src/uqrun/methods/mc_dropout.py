"""MC dropout (Gal and Ghahramani, 2016), by default with masks stratified over the draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uqrun.core import noise
from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models.builder import example_input_for
from uqrun.models.fx import for_inference, split_where
from uqrun.models.weights import State

DROPOUTS = {F.dropout, F.dropout1d, F.dropout2d, F.dropout3d}


@dataclass(kw_only=True)
class McDropout(Method):
    num_estimators: int = 10
    masks: Literal["stratified", "independent"]
    last_layer: bool

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not count_dropouts(network, example_input_for(network, task)):
            raise Refusal(
                "method=mc_dropout needs dropout, and none runs in this network. "
                "Set model.dropout above 0 or, for your own model, model.dropout_after=[NAME,...]; "
                "or choose method=baseline."
            )

    @torch.no_grad()
    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        x = example_input_for(network, task)
        all_calls = count_dropouts(network, x)
        sampled_calls = 1 if self.last_layer else all_calls
        fast = for_inference(network, task)
        # Everything before the first sampled mask is the same in all draws, so it runs once.
        with DropoutCounter() as counter:
            self.split = split_where(
                fast, task, reached=lambda: counter.calls > all_calls - sampled_calls
            )
        # A network that could not be split has all its dropout in the suffix.
        suffix_calls = count_dropouts(self.split.suffix, *self.split.prefix(x))
        self.calls_to_skip = max(0, suffix_calls - sampled_calls)

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        features = self.split.prefix(x)
        sampler = DropoutSampler(
            self.num_estimators,
            calls_to_skip=self.calls_to_skip,
            stratified=self.masks == "stratified",
        )
        for _ in range(self.num_estimators):
            with sampler:
                outputs = self.split.suffix(*features)
            sampler.next_draw()
            yield outputs


class DropoutCounter(TorchFunctionMode):
    """Takes over each dropout call, be it a module's or a function's, and counts them."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_dropout = func in DROPOUTS and isinstance(args[0], Tensor) and 0 < kwargs["p"] < 1
        if not is_dropout:
            return func(*args, **kwargs)
        self.calls += 1
        return self.dropout(args[0], kwargs["p"], whole_channels=func is not F.dropout)

    def dropout(self, x: Tensor, rate: float, *, whole_channels: bool) -> Tensor:
        return x


@torch.no_grad()
def count_dropouts(function: Callable[..., Tensor], *inputs: Any) -> int:
    with DropoutCounter() as counter:
        function(*inputs)
    return counter.calls


class DropoutSampler(DropoutCounter):
    """Draws masks after the first `calls_to_skip`, while the network stays in evaluation mode.

    Stratified, a unit is dropped in floor(pT + u) of the T draws, for a uniform u. Each draw is
    then an ordinary dropout mask, but their errors cancel.
    """

    def __init__(self, draws: int, *, calls_to_skip: int, stratified: bool) -> None:
        super().__init__()
        self._draws_left = draws
        self._calls_to_skip = calls_to_skip
        self._stratified = stratified
        # How often each unit is still to be dropped. By call, as a module may run twice in a pass.
        self._quotas: dict[int, Tensor] = {}

    def next_draw(self) -> None:
        self.calls = 0
        self._draws_left -= 1

    def dropout(self, x: Tensor, rate: float, *, whole_channels: bool) -> Tensor:
        if self.calls <= self._calls_to_skip:
            return x
        shape = list(x.shape)
        if whole_channels:
            shape[2:] = [1] * (x.ndim - 2)
        uniform = noise.uniform(shape, x.device)
        dropped = self._by_quota(uniform, rate) if self._stratified else uniform < rate
        mask = ~dropped / (1 - rate)
        return x * mask.to(x.dtype)

    def _by_quota(self, uniform: Tensor, rate: float) -> Tensor:
        if self.calls not in self._quotas:
            rounding = noise.uniform(uniform.shape, uniform.device)
            self._quotas[self.calls] = (rate * self._draws_left + rounding).floor_()
        quota = self._quotas[self.calls]
        dropped = uniform * self._draws_left < quota
        quota -= dropped.float()
        return dropped

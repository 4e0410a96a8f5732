"""MC dropout (Gal and Ghahramani, 2016), by default with masks stratified over the draws."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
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
from uqrun.models.dataflow import Dataflow
from uqrun.models.example import example_input_for
from uqrun.models.fx import Condition, SplitNetwork, for_inference, split_where
from uqrun.models.weights import State

OF_CHANNELS = {F.dropout1d, F.dropout2d, F.dropout3d, F.feature_alpha_dropout}
OF_SELU = {F.alpha_dropout, F.feature_alpha_dropout}
DROPOUTS = {F.dropout} | OF_CHANNELS | OF_SELU
SELU_FLOOR = -1.7580993408473766  # what alpha dropout puts in a dropped unit's place


@dataclass(kw_only=True)
class McDropout(Method):
    num_estimators: int = 10
    masks: Literal["stratified", "independent"]
    last_layer: bool

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not dropouts_that_count(network, example_input_for(network, task)):
            raise Refusal(
                "method=mc_dropout needs dropout, and none acts on this network's output. "
                "Set model.dropout above 0 or, for your own model, model.dropout_after=[NAME,...]; "
                "or choose method=baseline."
            )

    @torch.no_grad()
    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        x = example_input_for(network, task)
        fast = for_inference(network, task)
        sampled = dropouts_that_count(fast, x)
        if self.last_layer:
            sampled = sampled[-1:]

        @contextmanager
        def watching() -> Iterator[Condition]:
            with DropoutCounter() as counter:
                yield lambda: counter.calls >= sampled[0]

        # Everything before the first sampled mask is the same in all draws, so it runs once.
        self.split: SplitNetwork = split_where(fast, task, watching)
        in_suffix = dropouts_that_count(self.split.suffix, *self.split.prefix(x))
        self.sampled_calls = set(in_suffix[-len(sampled) :])

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        features = self.split.prefix(x)
        sampler = DropoutSampler(
            self.num_estimators, self.sampled_calls, stratified=self.masks == "stratified"
        )
        for _ in range(self.num_estimators):
            with sampler:
                outputs = self.split.suffix(*features)
            sampler.next_draw()
            yield outputs


class DropoutCounter(TorchFunctionMode):
    """Takes over each dropout call, be it a module's or a function's, and numbers them from 1."""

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
        return self.dropout(func, args[0], kwargs["p"])

    def dropout(self, kind: Callable[..., Tensor], x: Tensor, rate: float) -> Tensor:
        return x


@torch.no_grad()
def dropouts_that_count(function: Callable[..., Tensor], *inputs: Any) -> list[int]:
    """The numbers of the calls on which the output depends."""
    flow = Dataflow()
    marks = {}

    class Marking(DropoutCounter):
        def dropout(self, kind: Callable[..., Tensor], x: Tensor, rate: float) -> Tensor:
            own = x.clone()  # another branch may read `x` too
            marks[self.calls] = flow.mark(own)
            return own

    with flow, Marking():
        outputs = function(*inputs)
    return [call for call, mark in marks.items() if mark & flow.marks_on(outputs)]


class DropoutSampler(DropoutCounter):
    """Draws masks for the `sampled_calls`, while the network stays in evaluation mode.

    Stratified, a unit is dropped in floor(pT + u) of the T draws, for a uniform u. Each draw is
    then an ordinary dropout mask, but their errors cancel.
    """

    def __init__(self, draws: int, sampled_calls: Collection[int], *, stratified: bool) -> None:
        super().__init__()
        self._draws_left = draws
        self._sampled_calls = sampled_calls
        self._stratified = stratified
        # How often each unit is still to be dropped. By call, as a module may run twice in a pass.
        self._quotas: dict[int, Tensor] = {}

    def next_draw(self) -> None:
        self.calls = 0
        self._draws_left -= 1

    def dropout(self, kind: Callable[..., Tensor], x: Tensor, rate: float) -> Tensor:
        if self.calls not in self._sampled_calls:
            return x
        shape = list(x.shape)
        if kind in OF_CHANNELS:
            shape[2:] = [1] * (x.ndim - 2)
        uniform = noise.uniform(shape, x.device)
        dropped = self._by_quota(uniform, rate) if self._stratified else uniform < rate
        if kind in OF_SELU:
            return _alpha_dropout(x, dropped, rate)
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


def _alpha_dropout(x: Tensor, dropped: Tensor, rate: float) -> Tensor:
    """Klambauer et al. (2017). It keeps a mean of 0 and a variance of 1."""
    scale = ((1 - rate) * (1 + rate * SELU_FLOOR**2)) ** -0.5
    return scale * (x.masked_fill(dropped, SELU_FLOOR) - rate * SELU_FLOOR)

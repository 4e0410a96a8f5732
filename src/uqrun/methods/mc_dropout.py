"""MC dropout (Gal and Ghahramani, 2016), with masks that are stratified over the draws by default."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.methods.tracing import for_inference, probe_for, split
from uqrun.models.weights import State
from uqrun.task import Task

DROPOUTS = {F.dropout, F.dropout1d, F.dropout2d, F.dropout3d}


class Masks(TorchFunctionMode):
    """Takes over each dropout call from number `first` on, be it a module or a function, and counts them all.

    The network stays in evaluation mode. Stratified, a unit is dropped in floor(pT + u) of the T draws, for a uniform
    u: each draw is an ordinary dropout mask, but their errors cancel.
    """

    def __init__(self, first: float = torch.inf, draws: int = 1, stratified: bool = False) -> None:
        super().__init__()
        self.first, self.left, self.stratified = first, draws, stratified
        self.calls = 0
        self.quotas: dict[int, Tensor] = {}  # by call, since one module may run several times in a pass

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in DROPOUTS or not isinstance(args[0], Tensor) or not 0 < kwargs["p"] < 1:
            return func(*args, **kwargs)
        x, rate = args[0], kwargs["p"]
        self.calls += 1
        if self.calls <= self.first:
            return x
        shape = x.shape if func is F.dropout else (*x.shape[:2], *[1] * (x.ndim - 2))
        return x * (~self._dropped(torch.rand(shape, device=x.device), rate) / (1 - rate)).to(x.dtype)

    def _dropped(self, uniform: Tensor, rate: float) -> Tensor:
        if not self.stratified:
            return uniform < rate
        if self.calls not in self.quotas:
            self.quotas[self.calls] = (rate * self.left + torch.rand_like(uniform)).floor_()
        dropped = uniform * self.left < self.quotas[self.calls]
        self.quotas[self.calls] -= dropped.float()
        return dropped

    def next_draw(self) -> None:
        self.calls, self.left = 0, self.left - 1


@torch.no_grad()
def dropout_calls(function: Callable[..., Tensor], *inputs: Any) -> int:
    with Masks() as counter:
        function(*inputs)
    return counter.calls


@dataclass
class McDropout(Method):
    num_estimators: int = 10
    masks: Literal["stratified", "independent"] = "stratified"
    last_layer: bool = False

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not dropout_calls(network, probe_for(network, task)):
            raise Refusal(
                "method=mc_dropout needs dropout, and none runs in this network. Set model.dropout above 0 "
                "or, for your own model, model.dropout_after=[NAME,...]; or choose method=baseline."
            )

    @torch.no_grad()
    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        x, fast = probe_for(network, task), for_inference(network, task)
        calls = dropout_calls(network, x)
        # Everything before the first sampled mask is the same in all draws, so it runs once.
        with Masks() as counter:
            self.head, self.tail = split(fast, x, lambda: counter.calls > (calls - 1 if self.last_layer else 0))
        self.first = dropout_calls(self.tail, *self.head(x)) - 1 if self.last_layer else 0

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        carried, masks = self.head(x), Masks(self.first, self.num_estimators, self.masks == "stratified")
        for _ in range(self.num_estimators):
            with masks:
                outputs = self.tail(*carried)
            masks.next_draw()
            yield outputs

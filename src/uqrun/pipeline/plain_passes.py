"""The features and logits of a pass without sampling, at the least cost that a method allows."""

from collections.abc import Callable, Iterator

from torch import Tensor, nn

from uqrun.core.prediction import Pass
from uqrun.core.task import Task
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models import features
from uqrun.models.fx import for_inference


class PlainPasses:
    """The network was tapped before the method was set up, so the method's copies are too."""

    def __init__(self, method: Method, network: nn.Module, loss: Loss, task: Task) -> None:
        self._method = method
        self._loss = loss
        self._run: Callable[[Tensor], Tensor] | None = None
        if not method.draws_are_plain:
            self._run = method.split or for_inference(network, task)

    def of(self, x: Tensor) -> list[Pass]:
        """One for each member."""
        passes: list[Pass] = []
        for _ in self._recorded(self._plain_outputs(x), passes):
            pass
        return passes

    def beside_draws(self, x: Tensor, passes: list[Pass]) -> Iterator[Tensor]:
        """The method's draws. By their end, `passes` has one for each member."""
        if self._method.draws_are_plain:
            return self._recorded(self._method.draws(x), passes)
        passes += self.of(x)
        return self._method.draws(x)

    def _plain_outputs(self, x: Tensor) -> Iterator[Tensor]:
        if self._run:
            yield self._run(x)
        else:
            yield from self._method.draws(x)

    def _recorded(self, outputs: Iterator[Tensor], passes: list[Pass]) -> Iterator[Tensor]:
        while True:
            with features.recording() as found:
                one = next(outputs, None)
            if one is None:
                return
            passes.append(Pass(found[-1], self._loss.max_logit(one.float())))
            yield one

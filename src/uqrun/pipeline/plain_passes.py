"""The features and logits of a pass without sampling, at the least cost that a method allows."""

from collections.abc import Iterator

from torch import Tensor, nn

from uqrun.core.prediction import Pass
from uqrun.core.task import Task
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models import features
from uqrun.models.fx import for_inference
from uqrun.models.structure import is_from_a_library


class PlainPasses:
    """The network was tapped before the method was set up, so the method's copies are too."""

    def __init__(self, method: Method, network: nn.Module, loss: Loss, task: Task) -> None:
        self._method = method
        self._loss = loss
        plain_draws = method.plain_draws()
        self._draws_are_plain = bool(plain_draws)
        self._members = plain_draws or [method.split or for_inference(network, task)]
        # A user's own `forward` may tidy up at its end, so it always runs to there.
        self._may_stop_early = all(map(is_from_a_library, network.modules()))
        self._records_in_a_pass: int | None = None  # the tapped layer may run more than once

    def features_of(self, x: Tensor) -> list[Tensor]:
        """One for each member. Where that is safe, the layers after them are not run."""
        of_members = []
        for member in self._members:
            with features.recording(stop_after=self._records_in_a_pass) as found:
                member(x)
            if self._may_stop_early:
                self._records_in_a_pass = len(found)
            of_members.append(found[-1])
        return of_members

    def of(self, x: Tensor, member: int) -> tuple[Tensor, Pass]:
        """That member's outputs, and what the scores need of its pass."""
        with features.recording() as found:
            outputs = self._members[member](x)
        return outputs, Pass(found[-1], self._loss.max_logit(outputs.float()))

    def beside_draws(self, x: Tensor, passes: list[Pass]) -> Iterator[Tensor]:
        """The method's draws. By their end, `passes` has one for each member."""
        for member in range(len(self._members)):
            outputs, one = self.of(x, member)
            passes.append(one)
            if self._draws_are_plain:
                yield outputs
            del outputs  # or they would be held through all of the draws
        if not self._draws_are_plain:
            yield from self._method.draws(x)

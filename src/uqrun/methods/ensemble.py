"""Deep ensembles (Lakshminarayanan et al., 2017). Member 0 is the baseline's network."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.methods.base import Method
from uqrun.models.fx import copies_for_inference
from uqrun.models.weights import State, changed_from, serialise, stack, unstack
from uqrun.storage.files import digest
from uqrun.training.trainer import Trainer


@dataclass
class Ensemble(Method):
    num_estimators: int = 5

    def plain_draws(self) -> list[nn.Module]:
        return self.members if type(self).draws is Ensemble.draws else []

    def fit(self, trainer: Trainer) -> State:
        first = trainer.network().state_dict()  # the run stores it as its own network
        others = [trainer.network(member).state_dict() for member in range(1, self.num_estimators)]
        changes = [changed_from(first, state) for state in others]
        if len({digest(serialise(change)) for change in [{}, *changes]}) < self.num_estimators:
            raise Refusal(
                "method=ensemble: two of its members have the same weights. Give each only once."
            )
        return stack(changes)

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        states = [{}, *unstack(state)]
        self.members = copies_for_inference(network, states, task)

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        for member in self.members:
            yield member(x)

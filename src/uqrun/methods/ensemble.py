"""Deep ensembles (Lakshminarayanan et al., 2017). Member 0 is the baseline's network."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.methods.base import Method
from uqrun.models.fx import copies_for_inference
from uqrun.models.weights import State, stack, unstack
from uqrun.training.trainer import Trainer


@dataclass
class Ensemble(Method):
    num_estimators: int = 5

    def fit(self, trainer: Trainer) -> State:
        states = [trainer.network(member).state_dict() for member in range(self.num_estimators)]
        return stack(states[1:])  # the run stores member 0 as its own network

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        states = [network.state_dict(), *unstack(state)]
        self.members = copies_for_inference(network, states, task)

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        for member in self.members:
            yield member(x)

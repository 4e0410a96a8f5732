"""Deep ensembles (Lakshminarayanan, Pritzel and Blundell, 2017). Member 0 is the baseline's network."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from uqrun.methods.base import Method, stack, unstack
from uqrun.methods.tracing import for_inference
from uqrun.models.weights import State
from uqrun.task import Task
from uqrun.training.trainer import Trainer


def networks_from(states: list[State], network: nn.Module, task: Task) -> Iterator[nn.Module]:
    for state in states:
        member = copy.deepcopy(network)
        member.load_state_dict(state)
        yield for_inference(member, task)


@dataclass
class Ensemble(Method):
    num_estimators: int = 5

    def fit(self, trainer: Trainer) -> State:
        _, *others = (trainer.network(member).state_dict() for member in range(self.num_estimators))
        return stack(others)

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self.members = list(networks_from([network.state_dict(), *unstack(state)], network, task))

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        return (member(x) for member in self.members)

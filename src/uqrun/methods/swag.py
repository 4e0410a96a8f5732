"""SWAG (Maddox et al., 2019): a Gaussian, diagonal plus low rank, over the weights that SGD visits after training."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.utils import vector_to_parameters

from uqrun.methods.base import Method, stack, unstack
from uqrun.methods.batch_statistics import measure
from uqrun.methods.ensemble import networks_from
from uqrun.models.weights import State, on_cpu
from uqrun.task import Task
from uqrun.training.optimizers import Sgd
from uqrun.training.trainer import Trainer


class Gaussian:
    """The snapshots' mean and variance, and the last `rank` of their deviations from the mean so far."""

    def __init__(self, snapshots: Iterable[Tensor], rank: int) -> None:
        mean = squares = torch.zeros((), dtype=torch.float64)
        deviations: deque[Tensor] = deque(maxlen=rank)
        for count, snapshot in enumerate(snapshots, 1):
            step = snapshot.double() - mean
            mean = mean + step / count
            squares = squares + step * (snapshot - mean)
            deviations.append((snapshot - mean).float())
        self.mean, self.variance = mean.float(), (squares / count).float()
        self.deviations = torch.stack(list(deviations))

    def sample(self) -> Tensor:
        rank = len(self.deviations)
        low_rank = torch.randn(rank) @ self.deviations / math.sqrt(rank - 1)
        return self.mean + (self.variance.sqrt() * torch.randn_like(self.mean) + low_rank) / math.sqrt(2)


@dataclass
class Swag(Method):
    num_estimators: int = 10
    epochs: Annotated[int, Field(ge=2)] = 10
    lr: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 1e-4
    rank: Annotated[int, Field(ge=2)] = 20
    refresh_batches: PositiveInt = 20

    def fit(self, trainer: Trainer) -> State:
        network = trainer.network()
        parameters = dict(network.named_parameters())
        snapshots = trainer.snapshots(Sgd(lr=self.lr, weight_decay=self.weight_decay), self.epochs)
        gaussian = Gaussian(
            (torch.cat([state[name].flatten() for name in parameters]) for state in snapshots), self.rank
        )
        states = []
        for _ in range(self.num_estimators):
            vector_to_parameters(gaussian.sample().to(trainer.runtime.device), parameters.values())
            statistics = measure(network, trainer.random_inputs(self.refresh_batches, trainer.settings.batch_size))
            states.append(on_cpu(network.state_dict() | statistics))
        return stack(states)

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self.networks = list(networks_from(unstack(state), network, task))

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        return (network(x) for network in self.networks)

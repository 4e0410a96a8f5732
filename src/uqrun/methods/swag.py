"""SWAG (Maddox et al., 2019): a Gaussian over the weights that SGD visits after training."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.utils import vector_to_parameters

from uqrun.core.task import Task
from uqrun.methods.base import Method
from uqrun.models.batch_norm import measure_statistics
from uqrun.models.fx import copies_for_inference
from uqrun.models.weights import State, on_cpu, stack, unstack
from uqrun.training.optimizers import Sgd
from uqrun.training.trainer import Trainer


@dataclass(kw_only=True)
class Swag(Method):
    num_estimators: int = 10
    epochs: Annotated[int, Field(ge=2)]
    lr: PositiveFloat
    weight_decay: NonNegativeFloat
    rank: Annotated[int, Field(ge=2)]
    refresh_batches: PositiveInt  # from which each draw's batch-norm statistics are measured

    def fit(self, trainer: Trainer) -> State:
        network = trainer.network()
        parameters = {name: one for name, one in network.named_parameters() if one.requires_grad}

        def as_vector(state: State) -> Tensor:
            return torch.cat([state[name].flatten() for name in parameters])

        optimizer = Sgd.constant(lr=self.lr, weight_decay=self.weight_decay, momentum=0.9)
        snapshots = trainer.snapshots(optimizer, self.epochs)
        gaussian = Gaussian(map(as_vector, snapshots), self.rank)
        states = []
        for _ in range(self.num_estimators):
            vector_to_parameters(gaussian.sample().to(trainer.runtime.device), parameters.values())
            batches = trainer.random_inputs(self.refresh_batches, trainer.settings.batch_size)
            states.append(on_cpu(parameters | measure_statistics(network, batches)))
        return stack(states)

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self.networks = copies_for_inference(network, unstack(state), task)

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        for network in self.networks:
            yield network(x)


class Gaussian:
    """Its covariance is half the snapshots' variance, and half that of the last `rank` of them."""

    def __init__(self, snapshots: Iterable[Tensor], rank: int) -> None:
        mean = torch.zeros((), dtype=torch.float64)
        squared_deviations = torch.zeros((), dtype=torch.float64)
        deviations: deque[Tensor] = deque(maxlen=rank)
        for count, snapshot in enumerate(snapshots, start=1):  # by Welford's method
            from_old_mean = snapshot.double() - mean
            mean = mean + from_old_mean / count
            from_new_mean = snapshot - mean
            squared_deviations = squared_deviations + from_old_mean * from_new_mean
            deviations.append(from_new_mean.float())
        self.mean = mean.float()
        self.variance = (squared_deviations / count).float()
        self.deviations = torch.stack(list(deviations))

    def sample(self) -> Tensor:
        rank = len(self.deviations)
        low_rank = torch.randn(rank) @ self.deviations / math.sqrt(rank - 1)
        diagonal = self.variance.sqrt() * torch.randn_like(self.mean)
        return self.mean + (diagonal + low_rank) / math.sqrt(2)

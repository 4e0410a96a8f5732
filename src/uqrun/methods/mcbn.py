"""MC batch normalisation (Teye, Azizpour and Smith, 2018): each draw uses one training batch's statistics."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method, stack, unstack
from uqrun.methods.batch_statistics import batch_norms, measure
from uqrun.methods.tracing import for_inference
from uqrun.models.weights import State
from uqrun.task import Task
from uqrun.training.trainer import Trainer


@dataclass
class Mcbn(Method):
    num_estimators: int = 16
    mc_batch_size: Annotated[int, Field(ge=2)] = 32

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not batch_norms(network):
            raise Refusal("method=mcbn needs batch norm, and the network has none. Set model.batch_norm=true.")

    def fit(self, trainer: Trainer) -> State:
        if (images := len(trainer.data.train)) <= self.mc_batch_size:
            raise Refusal(
                f"method.mc_batch_size={self.mc_batch_size} takes in all {images} training images, "
                f"so the draws would not differ. Set it below {images}."
            )
        network = trainer.network()
        return stack([measure(network, [x]) for x in trainer.random_inputs(self.num_estimators, self.mc_batch_size)])

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self.network, self.statistics = for_inference(copy.deepcopy(network), task, fold=False), unstack(state)
        self.buffers = dict(self.network.named_buffers())

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        for statistics in self.statistics:
            for name, value in statistics.items():
                self.buffers[name].data = value
            yield self.network(x)

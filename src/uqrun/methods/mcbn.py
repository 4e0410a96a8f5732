"""MC batch normalisation (Teye, Azizpour and Smith, 2018): a draw has one batch's statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models.batch_norm import batch_norms, measure_statistics
from uqrun.models.copies import duplicate
from uqrun.models.fx import with_channels_last
from uqrun.models.weights import State, stack, unstack
from uqrun.training.trainer import Trainer


@dataclass(kw_only=True)
class Mcbn(Method):
    num_estimators: int = 16
    mc_batch_size: Annotated[int, Field(ge=2)]

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not batch_norms(network):
            raise Refusal(
                "method=mcbn needs batch norm that is trained, and the network has none. "
                "Set model.batch_norm=true if it has that setting, or choose another method."
            )

    def fit(self, trainer: Trainer) -> State:
        trainer.data.require("train", "method=mcbn")
        images = len(trainer.data.training_windows)
        if images <= self.mc_batch_size:
            raise Refusal(
                f"method.mc_batch_size={self.mc_batch_size} takes in all {images} training images, "
                f"so the draws would not differ. Set it below {images}."
            )
        network = trainer.network()
        batches = trainer.random_inputs(batches=self.num_estimators, size=self.mc_batch_size)
        return stack([measure_statistics(network, [x]) for x in batches])

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self.network = with_channels_last(duplicate(network), task)
        self.buffers = dict(self.network.named_buffers())
        self.statistics = unstack(state)

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        for statistics in self.statistics:
            for name, values in statistics.items():
                self.buffers[name].data = values
            yield self.network(x)

"""The seam between a method and the rest of uqrun."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.losses.base import Loss
from uqrun.models.fx import SplitNetwork, for_inference
from uqrun.models.weights import State
from uqrun.training.hook import TrainingHook
from uqrun.training.trainer import Trainer


class Method:
    """A run calls these in their order. `uqrun-predict` leaves out `check` and `fit`."""

    num_estimators = 1
    # A method that samples only late keeps its network here, and scores then share the prefix.
    split: SplitNetwork | None = None

    def plain_draws(self) -> Sequence[Callable[[Tensor], Tensor]]:
        """Each draw as a function, if it is one member's pass as it was trained. Else none."""
        is_plain = type(self).draws is Method.draws and type(self).setup is Method.setup
        return [self.network] if is_plain else []

    def training_hook(self) -> TrainingHook | None:
        """How it changes the network or its training. Without one, it shares the baseline's."""
        return None

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        """Raise a `Refusal` if it cannot work with this untrained network. No data is read yet."""

    def fit(self, trainer: Trainer) -> State:
        """Whatever tensors the draws need beside `trainer.network()`. The run stores them."""
        return {}

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        """Take the trained network, in evaluation mode, and what `fit` returned, on the device."""
        self.network = for_inference(network, task)

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        """Raw outputs [B, C, *S] for normalised images, one draw at a time."""
        yield self.network(x)

    def scores(self) -> dict[str, Tensor]:
        """Uncertainty scores of its own, each [B, *S], for the batch that it has just drawn for."""
        return {}

"""The seam between a method and the rest of uqrun."""

from collections.abc import Iterator

from torch import Tensor, nn

from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.tracing import for_inference
from uqrun.models.weights import State
from uqrun.task import Task
from uqrun.training.trainer import Trainer


class Method:
    """A run calls `check`, `fit`, `setup` and `draws`, in that order. `uqrun-predict` calls only the last two."""

    num_estimators = 1

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        """Raise a `Refusal` if the method cannot work with this untrained network. Nothing is downloaded yet."""

    def fit(self, trainer: Trainer) -> State:
        """Whatever tensors the draws need beside `trainer.network()`. They are saved in the run folder."""
        return {}

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        """Take the trained network, in evaluation mode, and what `fit` returned. Both are on the device."""
        self.network = for_inference(network, task)

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        """Raw outputs [B, C, *S] for normalised images, one draw at a time."""
        yield self.network(x)


class Baseline(Method):
    """One pass of one network."""


def stack(states: list[State]) -> State:
    """Several states as one, for `fit` to return."""
    return {f"{number}.{name}": tensor for number, state in enumerate(states) for name, tensor in state.items()}


def unstack(state: State) -> list[State]:
    states: dict[int, State] = {}
    for key, tensor in state.items():
        number, _, name = key.partition(".")
        states.setdefault(int(number), {})[name] = tensor
    return [states[number] for number in sorted(states)]


def require_logits(loss: Loss, method: str) -> None:
    if not loss.reads_logits:
        raise Refusal(f"method={method} needs a network that gives logits. Choose a loss other than dec.")

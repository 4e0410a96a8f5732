"""Building the configured network for a task, and refusing one that does not suit it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uqrun.core.built_in import is_built_in
from uqrun.core.prediction import are_probabilities
from uqrun.core.signatures import parameters_of
from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.models import dropout, freezing
from uqrun.models.example import example_input_for
from uqrun.models.outputs import read_as_logits


@dataclass(frozen=True, kw_only=True)
class ModelBuilder:
    factory: partial[nn.Module]  # it takes `in_channels` and `num_classes`, or else `task`
    task: Task
    dropout_after: Sequence[str] = ()
    dropout_rate: float = 0
    starts: Sequence[Callable[[nn.Module], None]] = ()  # each loads a member's first weights
    freezes_backbone: bool = False
    convert: Callable[[nn.Module, Task], nn.Module] | None = None  # a method's change to it

    def build(self, device: torch.device, member: int = 0, *, again: bool = False) -> nn.Module:
        """A new network in evaluation mode. `again` says that one like it has been checked."""
        network = self.construct(member).to(device).eval()
        # A user's network may make layers in its first pass, so it always gets one.
        if not (again and is_built_in(type(network))):
            _check_outputs(network, self.task, example_input_for(network, self.task))
        return network

    def construct(self, member: int = 0) -> nn.Module:
        """On the CPU, and not yet checked."""
        network = self._call_factory().eval()
        if self.starts:
            self.starts[member % len(self.starts)](network)
        dropout.add_after(network, self.dropout_after, self.dropout_rate)
        if not is_built_in(type(network)):
            read_as_logits(network, self.task)
        if self.freezes_backbone or self.convert:  # they run it, to find its layers
            _check_outputs(network, self.task, example_input_for(network, self.task))
        if self.freezes_backbone:
            freezing.freeze_backbone(network, self.task)
        return self.convert(network, self.task) if self.convert else network

    def _call_factory(self) -> nn.Module:
        supplied = supplied_to(self.factory.func, self.task)
        try:
            network = self.factory(**supplied)
        except Refusal:
            raise
        except Exception as error:  # it is the user's code, so it may raise anything
            cause = f"{type(error).__name__}: {error}"
            raise Refusal(f"model: the network could not be built. {cause}") from error
        if not isinstance(network, nn.Module):
            kind = type(network).__name__
            raise Refusal(f"model._target_ must return a torch.nn.Module, but returned a {kind}.")
        return network


def supplied_to(target: Callable[..., object], task: Task) -> dict[str, object]:
    """The arguments of a model's factory that are not settings."""
    parameter = parameters_of(target).get("task")
    if parameter and parameter.annotation is Task:
        return {"task": task}
    return {"in_channels": task.channels, "num_classes": len(task.classes)}


@torch.no_grad()
def _check_outputs(network: nn.Module, task: Task, x: Tensor) -> None:
    kind = "segmentation" if task.segmentation else "classification"
    try:
        with _Sigmoids() as sigmoids:
            outputs = network(x)
    except Exception as error:
        raise Refusal(
            f"model: it fails on a {kind} input of shape {list(x.shape)}: {error}"
        ) from error

    expected = [len(x), len(task.classes), *(x.shape[2:] if task.segmentation else ())]
    found = list(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
    if found != expected:
        remedy = f"Choose a {kind} model."
        if isinstance(found, list) and len(found) == len(expected):
            remedy = "Give it an output for each class, and convolutions that pad their input."
        raise Refusal(
            f"model: this {kind} data set needs outputs of shape {expected} for inputs of shape "
            f"{list(x.shape)}, but the network returns {found}. {remedy}"
        )
    endings = {
        "softmax": are_probabilities(outputs),
        "log_softmax": are_probabilities(outputs.exp()),
        "sigmoid": sigmoids.gave(outputs),
    }
    for layer, is_there in endings.items():
        if is_there:
            raise Refusal(
                f"model: the network ends in a {layer}, which would be applied twice. "
                "Return logits."
            )


class _Sigmoids(TorchFunctionMode):
    """Keeps what the last sigmoid gave, since values between 0 and 1 could be logits too."""

    last: Tensor | None = None

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        results = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("sigmoid", "sigmoid_"):
            self.last = results
        return results

    def gave(self, logits: Tensor) -> bool:
        """Also as the single output from which two logits were made."""
        if self.last is None:
            return False
        readings = (logits, logits[:, 1] - logits[:, 0])
        values = self.last.flatten()
        return any(torch.equal(values, reading.flatten()) for reading in readings)

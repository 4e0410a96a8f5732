"""Building the configured network for a task, and refusing one that does not suit it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.models import dropout


@dataclass(frozen=True, kw_only=True)
class ModelBuilder:
    factory: "partial[nn.Module]"  # it takes in_channels and num_classes
    task: Task
    dropout_after: Sequence[str]
    dropout_rate: float
    convert: Callable[[nn.Module, Task], nn.Module] | None = None  # a method's change to it

    def build(self, device: torch.device) -> nn.Module:
        """A new network in evaluation mode."""
        network = self.construct().to(device).eval()
        _check_outputs(network, self.task, device)
        return network

    def construct(self) -> nn.Module:
        """On the CPU, and not yet tried on an input."""
        network = self._call_factory()
        dropout.add_after(network, self.dropout_after, self.dropout_rate)
        return self.convert(network.eval(), self.task) if self.convert else network

    def _call_factory(self) -> nn.Module:
        try:
            network = self.factory(
                in_channels=self.task.channels, num_classes=len(self.task.classes)
            )
        except Refusal:
            raise
        except Exception as error:  # it is the user's code, so it may raise anything
            cause = f"{type(error).__name__}: {error}"
            raise Refusal(f"model: the network could not be built. {cause}") from error
        if not isinstance(network, nn.Module):
            kind = type(network).__name__
            raise Refusal(f"model._target_ must return a torch.nn.Module, but returned a {kind}.")
        return network


def example_input(task: Task, device: torch.device) -> Tensor:
    """One fixed image of the task's size, with which a network is tried or traced."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, task.channels, *task.size, generator=generator).to(device)


def example_input_for(network: nn.Module, task: Task) -> Tensor:
    parameter = next(network.parameters(), torch.empty(0))
    return example_input(task, parameter.device)


@torch.no_grad()
def _check_outputs(network: nn.Module, task: Task, device: torch.device) -> None:
    x = example_input(task, device)
    kind = "segmentation" if task.segmentation else "classification"
    try:
        outputs = network(x)
    except Exception as error:
        raise Refusal(
            f"model: it fails on a {kind} input of shape {list(x.shape)}: {error}"
        ) from error

    expected = [len(x), len(task.classes), *task.shape]
    found = list(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
    if found != expected:
        raise Refusal(
            f"model: this {kind} data set needs outputs of shape {expected} for inputs of shape "
            f"{list(x.shape)}, but the network returns {found}. Choose a {kind} model."
        )
    for layer, values in (("softmax", outputs), ("log_softmax", outputs.exp())):
        if _are_probabilities(values):
            raise Refusal(
                f"model: the network ends in a {layer}, which would be applied twice. "
                "Return logits."
            )


def _are_probabilities(values: Tensor) -> bool:
    sums_to_one = (values.sum(dim=1) - 1).abs() < 1e-5
    return bool((values >= 0).all() and sums_to_one.all())

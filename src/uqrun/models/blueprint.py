"""Building the configured network for a task, and refusing one that does not suit it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from uqrun.errors import Refusal
from uqrun.models import dropout
from uqrun.task import Task


@dataclass(frozen=True)
class Blueprint:
    factory: "partial[nn.Module]"
    task: Task
    dropout_after: Sequence[str] = ()
    added_rate: float = 0.1

    def build(self, device: torch.device) -> nn.Module:
        """A new network in evaluation mode."""
        try:
            network = self.factory(in_channels=self.task.channels, num_classes=len(self.task.classes))
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(f"model: the network could not be built. {type(error).__name__}: {error}") from error
        if not isinstance(network, nn.Module):
            raise Refusal(f"model._target_ must return a torch.nn.Module, but returned a {type(network).__name__}.")
        dropout.add_after(network, self.dropout_after, self.added_rate)
        network.to(device).eval()
        self._check(network, probe(self.task, device))
        return network

    @torch.no_grad()
    def _check(self, network: nn.Module, x: Tensor) -> None:
        expected = [len(x), len(self.task.classes), *self.task.shape]
        kind = "segmentation" if self.task.segmentation else "classification"
        try:
            outputs = network(x)
        except Exception as error:
            raise Refusal(f"model: it fails on a {kind} input of shape {list(x.shape)}: {error}") from error
        found = list(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        if found != expected:
            raise Refusal(
                f"model: this {kind} data set needs outputs of shape {expected} for inputs of shape "
                f"{list(x.shape)}, but the network returns {found}. Choose a {kind} model."
            )
        for probs, layer in (outputs, "softmax"), (outputs.exp(), "log_softmax"):
            if (probs >= 0).all() and ((probs.sum(1) - 1).abs() < 1e-5).all():
                raise Refusal(f"model: the network ends in a {layer}, which would be applied twice. Return logits.")


def probe(task: Task, device: torch.device) -> Tensor:
    """One fixed input of the task's size."""
    return torch.randn(1, task.channels, *task.size, generator=torch.Generator().manual_seed(0)).to(device)


@torch.no_grad()
def channels_last(network: nn.Module, x: Tensor) -> nn.Module:
    """The network with channels-last weights, unless its forward pass views tensors in a way that forbids them."""
    try:
        converted = copy.deepcopy(network)
        for module in converted.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        converted(x)
    except RuntimeError:
        return network
    return converted

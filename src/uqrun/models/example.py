"""The image with which a network is tried or traced."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from uqrun.core.pieces import Size
from uqrun.core.task import Task


def example_input(task: Task, device: torch.device) -> Tensor:
    """One fixed image of the task's size."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, task.channels, *task.size, generator=generator).to(device)


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters(), torch.empty(0)).device


def trial_size_of(network: nn.Module, task: Task) -> Size:
    """A network that does the same at any size may name a `trial_size`, which is quicker."""
    return getattr(network, "trial_size", task.size)


def example_input_for(network: nn.Module, task: Task) -> Tensor:
    return example_input(replace(task, size=trial_size_of(network, task)), device_of(network))

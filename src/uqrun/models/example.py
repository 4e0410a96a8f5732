"""The image with which a network is tried or traced."""

import torch
from torch import Tensor, nn

from uqrun.core.task import Task


def example_input(task: Task, device: torch.device) -> Tensor:
    """One fixed image of the task's size."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, task.channels, *task.size, generator=generator).to(device)


def example_input_for(network: nn.Module, task: Task) -> Tensor:
    parameter = next(network.parameters(), torch.empty(0))
    return example_input(task, parameter.device)

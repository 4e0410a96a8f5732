"""How many images to evaluate at once."""

import math

import torch
from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.models.example import example_input

# Enough pixels to fill a GPU, or few enough to stay near a CPU's caches.
GPU_PIXELS = 2**21
CPU_MASK_PIXELS = 2**17
CPU_IMAGE_PIXELS = 2**19
# For each of those pixels, how many values the outputs may hold, and how many any one layer may.
OUTPUTS_PER_PIXEL = 32
ACTIVATIONS_PER_PIXEL = 64


def evaluation_batch_size(network: nn.Module, task: Task, device: torch.device) -> int:
    if device.type == "cuda":
        pixels = GPU_PIXELS
    elif task.segmentation:
        pixels = CPU_MASK_PIXELS
    else:
        pixels = CPU_IMAGE_PIXELS
    outputs = len(task.classes) * math.prod(task.shape)
    activations = _largest_activation(network, example_input(task, device))
    images = min(
        pixels // math.prod(task.size),
        pixels * OUTPUTS_PER_PIXEL // outputs,
        pixels * ACTIVATIONS_PER_PIXEL // activations,
    )
    return max(1, images)


@torch.no_grad()
def _largest_activation(network: nn.Module, image: Tensor) -> int:
    """Measured, since a network may enlarge its input, as a ViT does with 32x32 images."""
    sizes = [image.numel()]

    def note_size(_module: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            sizes.append(output.numel())

    with nn.modules.module.register_module_forward_hook(note_size):
        network(image)
    return max(sizes)

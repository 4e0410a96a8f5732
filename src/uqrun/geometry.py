"""Batched image operations that augmentation, shifts and test-time views share."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrun.task import IGNORE, Task


@cache
def _scale_and_offset(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    means, stds = (torch.tensor(values, device=device).view(-1, 1, 1) for values in (mean, std))
    return 1 / (255 * stds), -means / stds


def normalise(images: Tensor, task: Task) -> Tensor:
    """Images from 0 to 255, as the network's float32 input."""
    scale, offset = _scale_and_offset(task.mean, task.std, images.device)
    return torch.addcmul(offset, images.float(), scale)


def sampling_grid(matrix: Tensor, source: tuple[int, ...], target: tuple[int, ...]) -> Tensor:
    """Where each target pixel reads the source: `matrix` [B, 2, 3] maps (x, y, 1), in pixels from the centre.

    This is F.affine_grid without its matrix product, which autocast would round to 16 bits.
    """
    y, x = (torch.arange(length, device=matrix.device) - (length - 1) / 2 for length in target)
    axes = []
    for row, length in zip(matrix.unbind(1), reversed(source)):
        a, b, c = (row * (2 / length))[..., None, None].unbind(1)
        axes.append(a * x + (b * y[:, None] + c))
    return torch.stack(axes, dim=-1)


def affine(angle: Tensor, scale: Tensor, mirror: Tensor, dx: Tensor, dy: Tensor) -> Tensor:
    """The [B, 2, 3] matrices for `sampling_grid`, from five [B] tensors. `mirror` is 1 or -1."""
    cos, sin = angle.cos() * scale, angle.sin() * scale
    return torch.stack([cos * mirror, -sin, dx, sin * mirror, cos, dy], dim=1).view(-1, 2, 3)


def warp(images: Tensor, labels: Tensor, matrix: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Move images and their masks together. What comes from outside the frame is black and ignored."""
    grid = sampling_grid(matrix, images.shape[-2:], size)
    images = F.grid_sample(images.float(), grid, align_corners=False)
    if labels.ndim > 1:
        raised = (labels - IGNORE)[:, None].float()
        labels = F.grid_sample(raised, grid, mode="nearest", align_corners=False)[:, 0].long() + IGNORE
    return images, labels

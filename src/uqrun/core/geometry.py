"""Batched image operations that augmentation, shifts and test-time views share."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrun.core.task import IGNORE, Task

BOUNDARY = 2


def normalise(images: Tensor, task: Task) -> Tensor:
    """Images from 0 to 255, as the network's float32 input."""
    scale, offset = scale_and_offset(task.mean, task.std, white=255, device=images.device)
    return torch.addcmul(offset, images.float(), scale)


@cache
def scale_and_offset(
    mean: tuple[float, ...], std: tuple[float, ...], *, white: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Each [channels, 1, 1]. They take x to (x / white - mean) / std."""
    means = torch.tensor(mean, device=device).view(-1, 1, 1)
    deviations = torch.tensor(std, device=device).view(-1, 1, 1)
    return 1 / (white * deviations), -means / deviations


def uploaded(array: np.ndarray, device: torch.device) -> Tensor:
    """On the device, without making the host wait for it."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def labels_for(maps: Tensor, labels: Tensor) -> Tensor:
    """Masks at the size of `maps` [B, C, h, w], by the nearest pixel. Other labels as they are."""
    if labels.ndim == 1 or labels.shape[1:] == maps.shape[2:]:
        return labels
    masks = F.interpolate(labels.unsqueeze(1).float(), maps.shape[2:], mode="nearest-exact")
    return masks.squeeze(1).long()


def near_boundaries(masks: Tensor) -> Tensor:
    """[B, H, W]: whether two labels lie within `BOUNDARY` pixels. Ignored ones are no label."""
    masks = masks.short()
    ignored = masks == IGNORE
    limit = torch.iinfo(torch.int16).max
    highest = _dilated(masks.masked_fill(ignored, -limit))
    lowest = -_dilated(-masks.masked_fill(ignored, limit))
    return highest > lowest


def _dilated(masks: Tensor) -> Tensor:
    """The largest value in the square around each pixel. Pooling takes far longer on the CPU."""
    for axis in (1, 2):
        spread = masks.clone()
        length = masks.shape[axis]
        for step in range(1, min(BOUNDARY, length - 1) + 1):
            for to, source in ((0, step), (step, 0)):
                part = spread.narrow(axis, to, length - step)
                part.clamp_(min=masks.narrow(axis, source, length - step))
        masks = spread
    return masks


def affine(*, angle: Tensor, scale: Tensor, mirror: Tensor, dx: Tensor, dy: Tensor) -> Tensor:
    """The [B, 2, 3] matrices for `sampling_grid`, from five [B] tensors. `mirror` is 1 or -1."""
    cos = angle.cos() * scale
    sin = angle.sin() * scale
    to_x = [cos * mirror, -sin, dx]
    to_y = [sin * mirror, cos, dy]
    return torch.stack(to_x + to_y, dim=1).view(-1, 2, 3)


def sampling_grid(matrix: Tensor, source: tuple[int, ...], target: tuple[int, ...]) -> Tensor:
    """Where each target pixel reads the source. `matrix` maps (x, y, 1), in pixels from the centre.

    This is F.affine_grid without its matrix product, which autocast would round to 16 bits.
    """
    source_height, source_width = source
    height, width = target
    x = torch.arange(width, device=matrix.device) - (width - 1) / 2
    y = torch.arange(height, device=matrix.device) - (height - 1) / 2

    def coordinate(coefficients: Tensor, length: int) -> Tensor:
        """[B, height, width], from -1 to 1 across the source."""
        scaled = coefficients * (2 / length)
        per_x, per_y, offset = scaled[..., None, None].unbind(dim=1)
        return per_x * x + (per_y * y[:, None] + offset)

    source_x = coordinate(matrix[:, 0], source_width)
    source_y = coordinate(matrix[:, 1], source_height)
    return torch.stack([source_x, source_y], dim=-1)


def warp(
    images: Tensor, labels: Tensor, matrix: Tensor, size: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Move images and any masks together. What comes from beyond the frame is black and ignored."""
    grid = sampling_grid(matrix, images.shape[-2:], size)
    images = F.grid_sample(images.float(), grid, align_corners=False)
    if labels.ndim > 1:
        # grid_sample pads with zeros, so for its sake IGNORE is moved to zero.
        masks = (labels - IGNORE).unsqueeze(1).float()
        masks = F.grid_sample(masks, grid, mode="nearest", align_corners=False)
        labels = masks.squeeze(1).long() + IGNORE
    return images, labels

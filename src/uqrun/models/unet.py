"""U-Net (Ronneberger et al., 2015), with padding, batch norm and bilinear upsampling."""

from functools import partial
from itertools import pairwise

import torch
import torch.fx
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from uqrun.models.dropout import Rate


@torch.fx.wrap
def upsample_to(x: Tensor, skip: Tensor) -> Tensor:
    """Double the size of `x`, and pad it to that of `skip`."""
    with torch.autocast(x.device.type, enabled=False):  # autocast would upsample in float32
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
    below = skip.shape[2] - x.shape[2]
    right = skip.shape[3] - x.shape[3]
    return F.pad(x, (0, right, 0, below)) if below or right else x


@torch.fx.wrap
def halve(x: Tensor) -> Tensor:
    """A side that is down to one pixel stays so."""
    height, width = x.shape[-2:]
    return F.max_pool2d(x, (min(2, height), min(2, width)))


def _block(*widths: int, batch_norm: bool, dropout: float | None = None) -> nn.Sequential:
    """A 3x3 convolution from each width to the next."""
    block = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        block.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=not batch_norm))
        if batch_norm:
            block.append(nn.BatchNorm2d(outputs))
        block.append(nn.ReLU(inplace=True))
    if dropout is not None:
        block.append(nn.Dropout2d(dropout))
    return block


class UNet(nn.Module):
    """The tensors keep this order so that TorchUncertainty's files load by position."""

    trial_size = (32, 32)

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        width: PositiveInt,
        dropout: Rate,
        batch_norm: bool,
    ) -> None:
        super().__init__()
        block = partial(_block, batch_norm=batch_norm)
        self.stem = block(in_channels, width, width)
        self.down = nn.ModuleList(
            [
                block(width, 2 * width, 2 * width, dropout=dropout),
                block(2 * width, 4 * width, 4 * width, dropout=dropout),
                block(4 * width, 8 * width, 8 * width, dropout=dropout),
                block(8 * width, 8 * width, 8 * width, dropout=dropout),
            ]
        )
        self.up = nn.ModuleList(
            [
                block(16 * width, 8 * width, 4 * width, dropout=dropout),
                block(8 * width, 4 * width, 2 * width),
                block(4 * width, 2 * width, width),
                block(2 * width, width, width),
            ]
        )
        self.head = nn.Conv2d(width, num_classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        skips = []
        for block in self.down:
            skips.append(x)
            x = block(halve(x))
        for block in self.up:
            skip = skips.pop()
            x = block(torch.cat([skip, upsample_to(x, skip)], dim=1))
        return self.head(x)

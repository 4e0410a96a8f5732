"""U-Net (Ronneberger et al., 2015), with padded convolutions, batch norm and bilinear upsampling."""

from itertools import pairwise

import torch
import torch.fx
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from uqrun.models.dropout import Rate


@torch.fx.wrap
def join(x: Tensor, skip: Tensor) -> Tensor:
    """Double the size of `x`, fit it to the skip connection, and put it after the skip's channels."""
    with torch.autocast(x.device.type, enabled=False):  # autocast would upsample in float32
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
    rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
    return torch.cat([skip, F.pad(x, (0, columns, 0, rows)) if rows or columns else x], dim=1)


@torch.fx.wrap
def halve(x: Tensor) -> Tensor:
    return F.max_pool2d(x, (min(2, x.shape[2]), min(2, x.shape[3])))


def _block(widths: tuple[int, int, int], batch_norm: bool) -> nn.Sequential:
    block = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        block.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=not batch_norm))
        if batch_norm:
            block.append(nn.BatchNorm2d(outputs))
        block.append(nn.ReLU(inplace=True))
    return block


class UNet(nn.Module):
    """The tensors keep this order so that TorchUncertainty's files load by position."""

    def __init__(
        self, in_channels: int, num_classes: int, width: PositiveInt = 32, dropout: Rate = 0.1, batch_norm: bool = True
    ) -> None:
        super().__init__()
        w = width
        down = [(w, 2 * w, 2 * w), (2 * w, 4 * w, 4 * w), (4 * w, 8 * w, 8 * w), (8 * w, 8 * w, 8 * w)]
        up = [(16 * w, 8 * w, 4 * w), (8 * w, 4 * w, 2 * w), (4 * w, 2 * w, w), (2 * w, w, w)]
        self.stem = _block((in_channels, w, w), batch_norm)
        self.down = nn.ModuleList(_block(widths, batch_norm).append(nn.Dropout2d(dropout)) for widths in down)
        first, *later = (_block(widths, batch_norm) for widths in up)
        self.up = nn.ModuleList([first.append(nn.Dropout2d(dropout)), *later])
        self.head = nn.Conv2d(w, num_classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        for block in self.down:
            skips.append(x)
            x = block(halve(x))
        for block in self.up:
            x = block(join(x, skips.pop()))
        return self.head(x)

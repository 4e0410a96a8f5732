"""Two small classifiers, laid out for 28x28 digits and able to take any size."""

import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn

from uqrun.models.dropout import Rate

SMALLEST_INPUT = 16


@torch.fx.wrap
def pad_to(x: Tensor, side: int) -> Tensor:
    below = max(0, side - x.shape[2])
    right = max(0, side - x.shape[3])
    return F.pad(x, (0, right, 0, below)) if below or right else x


@torch.fx.wrap
def pool_to(x: Tensor, side: int) -> Tensor:
    return x if x.shape[-2:] == (side, side) else F.adaptive_avg_pool2d(x, side)


@torch.fx.wrap
def halve_narrow(x: Tensor) -> Tensor:
    """On the CPU, torch's pooling takes ten times as long over a few channels."""
    if x.requires_grad or not x.is_cpu:
        return F.max_pool2d(x, 2)
    rows = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])
    return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


class MaxPool2d(nn.MaxPool2d):
    """torch's over 2x2 pixels, but quicker where there are few channels."""

    def __init__(self) -> None:
        super().__init__(2)

    def forward(self, x: Tensor) -> Tensor:
        return halve_narrow(x)


def _convolution(inputs: int, outputs: int, kernel: int, *, batch_norm: bool) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, bias=not batch_norm)
    return [convolution, nn.BatchNorm2d(outputs)] if batch_norm else [convolution]


class _Classifier(nn.Module):
    features: nn.Sequential
    head: nn.Sequential
    feature_side: int  # that of the last feature map, for a 28x28 image

    def forward(self, x: Tensor) -> Tensor:
        features = self.features(pad_to(x, SMALLEST_INPUT))
        features = pool_to(features, self.feature_side)
        return self.head(features.flatten(start_dim=1))


class CNN(_Classifier):
    """`dropout` is the rate after the hidden layer. Channels are dropped at half of it."""

    feature_side = 12

    def __init__(self, in_channels: int, num_classes: int, dropout: Rate, batch_norm: bool) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_convolution(in_channels, 32, kernel=3, batch_norm=batch_norm),
            nn.ReLU(inplace=True),
            *_convolution(32, 64, kernel=3, batch_norm=batch_norm),
            nn.MaxPool2d(2),  # before the ReLU, it gives the same values for a quarter of the work
            nn.ReLU(),
            nn.Dropout2d(dropout / 2),
        )
        self.head = nn.Sequential(
            nn.Linear(64 * self.feature_side**2, 128),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(128, num_classes),
        )


class LeNet(_Classifier):
    """LeCun et al. (1998), with ReLU, max pooling, and dropout after each hidden layer."""

    feature_side = 4

    def __init__(self, in_channels: int, num_classes: int, dropout: Rate, batch_norm: bool) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_convolution(in_channels, 6, kernel=5, batch_norm=batch_norm),
            MaxPool2d(),
            nn.ReLU(),
            *_convolution(6, 16, kernel=5, batch_norm=batch_norm),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )
        self.head = nn.Sequential(
            nn.Linear(16 * self.feature_side**2, 120),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(120, 84),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(84, num_classes),
        )

"""Two small classifiers, laid out for 28x28 digits and able to take any size."""

import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn

from uqrun.models.dropout import Rate


@torch.fx.wrap
def pad_to(x: Tensor, side: int) -> Tensor:
    rows, columns = (max(0, side - length) for length in x.shape[-2:])
    return F.pad(x, (0, columns, 0, rows)) if rows or columns else x


@torch.fx.wrap
def pool_to(x: Tensor, side: int) -> Tensor:
    return x if x.shape[-2:] == (side, side) else F.adaptive_avg_pool2d(x, side)


def _convolution(inputs: int, outputs: int, kernel: int, batch_norm: bool) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, bias=not batch_norm)
    return [convolution, nn.BatchNorm2d(outputs)] if batch_norm else [convolution]


class _Classifier(nn.Module):
    features: nn.Sequential
    head: nn.Sequential
    side: int

    def forward(self, x: Tensor) -> Tensor:
        return self.head(pool_to(self.features(pad_to(x, 16)), self.side).flatten(1))


class CNN(_Classifier):
    """`dropout` is the rate after the hidden layer. Channels are dropped at half of it."""

    side = 12

    def __init__(self, in_channels: int, num_classes: int, dropout: Rate = 0.5, batch_norm: bool = True) -> None:
        super().__init__()
        # Pooling before the ReLU gives the same values for a quarter of the work.
        self.features = nn.Sequential(
            *_convolution(in_channels, 32, 3, batch_norm),
            nn.ReLU(inplace=True),
            *_convolution(32, 64, 3, batch_norm),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Dropout2d(dropout / 2),
        )
        self.head = nn.Sequential(
            nn.Linear(64 * self.side**2, 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, num_classes)
        )


class LeNet(_Classifier):
    """LeCun et al. (1998), with ReLU, max pooling, and dropout after each hidden layer."""

    side = 4

    def __init__(self, in_channels: int, num_classes: int, dropout: Rate = 0.1, batch_norm: bool = True) -> None:
        super().__init__()
        self.features, self.head = nn.Sequential(), nn.Sequential()
        for inputs, outputs in (in_channels, 6), (6, 16):
            self.features.extend([*_convolution(inputs, outputs, 5, batch_norm), nn.MaxPool2d(2), nn.ReLU()])
        for inputs, outputs in (16 * self.side**2, 120), (120, 84):
            self.head.extend([nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)])
        self.head.append(nn.Linear(84, num_classes))

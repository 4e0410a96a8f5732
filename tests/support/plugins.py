"""Networks as users might write them."""

import os
import signal
import time

import torch
import torch.nn.functional as F
from torch import nn

from uqrun.models.unet import UNet


class Plain(nn.Module):
    def __init__(self, in_channels, num_classes, ending=None):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(in_channels, 4, 5, 3), nn.BatchNorm2d(4)
        self.fc, self.ending = nn.Linear(4 * 8 * 8, num_classes), ending

    def forward(self, x):
        x = self.norm(self.conv(x)).relu()
        x = self.fc(x.view(len(x), -1))  # forbids both channels-last and tracing
        if self.ending == "sigmoid":
            return x.sigmoid()
        return {
            "softmax": x.softmax(1),
            "log_softmax": x.log_softmax(1),
            "unnamed": {"a": x, "b": x},
            "short": x[:, 1:],
        }.get(self.ending, x)


class Functional(Plain):
    def forward(self, x):
        return super().forward(F.dropout(x, 0.3, self.training))


class Tripwire(UNet):
    """Under TRIP=NAME@N, it sends its process group that signal in its Nth training step.

    It takes $PAUSE seconds over each step.
    """

    steps = 0

    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes, width=4, dropout=0.1, batch_norm=True)

    def forward(self, x):
        if self.training:
            self.steps += 1
            name, _, step = os.environ.get("TRIP", "@0").partition("@")
            if self.steps == int(step):
                os.killpg(0, signal.Signals[name])
            time.sleep(float(os.environ.get("PAUSE", 0)))
        return super().forward(x)


class Pixelwise(nn.Conv2d):
    """No batch norm and no dropout, so that training does not depend on how a batch is split."""

    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes, 3, padding=1)


def normalised(in_channels, num_classes):
    return nn.Sequential(Pixelwise(in_channels, num_classes), nn.BatchNorm2d(num_classes))


def by_batch(in_channels, num_classes):
    norm = nn.BatchNorm2d(num_classes, track_running_stats=False)
    return nn.Sequential(Pixelwise(in_channels, num_classes), norm)


class WithSpare(Pixelwise):
    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes)
        self.spare = nn.Parameter(torch.ones(1))


class WithoutGradient(WithSpare):
    def forward(self, x):
        return super().forward(x) + 0 * self.spare


class SpoiltByItsLastEpoch(Plain):
    """From its third epoch of twelve steps on, it learns to give the opposite logits."""

    steps = 0

    def forward(self, x):
        self.steps += self.training
        sign = -1 if self.training and self.steps > 24 else 1
        return sign * super().forward(x)


class Overflowing(Plain):
    def forward(self, x):
        return super().forward(x) * (torch.inf if self.training else 1)

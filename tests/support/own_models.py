"""Networks that return what libraries' networks return, or keep parts of themselves aside."""

from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Output:
    logits: torch.Tensor
    hidden: torch.Tensor


class Returning(nn.Module):
    """It has the same weights whatever the `form`. The auxiliary head runs last."""

    def __init__(self, in_channels, num_classes, form="plain", masks=False):
        super().__init__()
        stride = 2 if form == "small" else 1
        self.body = nn.Sequential(nn.Conv2d(in_channels, 7, 3, stride, 1), nn.ReLU())
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Conv2d(7, num_classes, 1))
        self.aux = nn.Sequential(nn.Dropout(0.2), nn.Conv2d(7, num_classes, 1))
        self.form = form
        self.masks = masks

    def forward(self, x):
        hidden = self.body(x)
        logits = self.head(hidden)
        aux = self.aux(hidden)
        if not self.masks:
            hidden, logits, aux = (one.mean((2, 3)) for one in (hidden, logits, aux))
        return {
            "dict": {"aux": aux, "out": logits},
            "tuple": (hidden, logits),
            "tuple_in_training": (logits, aux) if self.training else logits,
            "object": Output(logits, hidden),
            "one_logit": logits[:, 1:] - logits[:, :1],
            "flat_logit": logits[:, 1] - logits[:, 0],
            "cropped": logits[..., 1:-1, 1:-1] if self.masks else None,
        }.get(self.form, logits)


def single_logit(in_channels, num_classes):
    layers = nn.Conv2d(in_channels, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Linear(36, 1))


def with_selu(in_channels, num_classes):
    layers = nn.Flatten(), nn.Linear(in_channels * 28 * 28, 16), nn.SELU()
    return nn.Sequential(*layers, nn.AlphaDropout(0.2), nn.Linear(16, num_classes))


class WithFrozenNorm(nn.Module):
    def __init__(self, in_channels, num_classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(in_channels, 4, 5, 3), nn.BatchNorm2d(4), nn.Flatten())
        self.head = nn.Sequential(nn.BatchNorm1d(4 * 8 * 8), nn.Linear(4 * 8 * 8, num_classes))

    def train(self, mode=True):
        super().train(mode)
        self.body.eval()
        return self

    def forward(self, x):
        return self.head(self.body(x))


class Muted(nn.Module):
    """Its dropout reaches the output, but times zero."""

    def __init__(self, in_channels, num_classes):
        super().__init__()
        self.linear = nn.Linear(in_channels * 28 * 28, num_classes)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x):
        logits = self.linear(x.flatten(1))
        return logits + 0 * self.dropout(logits)

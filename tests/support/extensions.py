"""A method, a score, a metric and a reader, each written against its seam alone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from uqrun.data.readers.base import Description, Listing, Reader
from uqrun.data.sources import Arrays, ImageArrays
from uqrun.methods.base import Method
from uqrun.metrics.base import Accumulator, per_block
from uqrun.scores.base import Score
from uqrun.training.hook import TrainingHook
from uqrun.training.optimizers import Adam, AdamW


class Gained(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network
        self.gain = nn.Parameter(torch.ones(()))
        self.images_seen = nn.Buffer(torch.zeros(()))

    def forward(self, x):
        return self.gain * self.network(x)


@dataclass(frozen=True)
class PullingTheGain(TrainingHook):
    target: float

    def convert(self, network, task):
        return Gained(network)

    def penalty(self, network, training_images):
        return 100 * (network.gain - self.target).square()

    def after_training(self, network, batches):
        network.images_seen += sum(len(x) for x, _ in batches)


@dataclass
class WithGain(Method):
    target: float

    def training_hook(self):
        return PullingTheGain(self.target)


class Brightness(Score):
    """How far an image's or a pixel's brightness is from that of the training images."""

    name = "brightness"

    def fit(self, network, batches):
        return {"mean": torch.cat([x for x, _ in batches]).mean()}

    def setup(self, network, state, task):
        self.mean = state["mean"]
        self.axes = (1,) if task.segmentation else (1, 2, 3)

    def __call__(self, prediction):
        return (prediction.draws.inputs.mean(self.axes) - self.mean).abs()


class MeanConfidence(Accumulator):
    def __init__(self, info):
        super().__init__(info)
        self.count = per_block()
        self.confidence = per_block()

    def update(self, outcomes):
        outcomes.add_by_image(self.count, outcomes.known)
        outcomes.add_by_image(self.confidence, outcomes.known_confidence)

    def compute(self, resampling):
        return {"mean_confidence": resampling.total(self.confidence) / resampling.total(self.count)}


@dataclass
class DarkAndLight(Reader):
    count: int

    def describe(self):
        return Description(classes=["dark", "light"], segmentation=False)

    def list_splits(self, directories):
        def read():
            labels = np.arange(self.count) % 2
            noise = np.random.RandomState(0).randint(0, 100, (self.count, 8, 8))
            images = (noise + 150 * labels[:, None, None]).astype(np.uint8)
            yield ImageArrays([str(number) for number in range(self.count)], images, labels)

        return Listing({"train": Arrays("dark and light", read, settings=self.count)})


@dataclass
class TwoKindsOfSnapshot(Method):
    def fit(self, trainer):
        for kind in Adam, AdamW:
            list(trainer.snapshots(kind.constant(lr=0.01, weight_decay=0.1), epochs=1))
        return {}


@dataclass
class WithGlobalNoise(Method):
    """It draws from torch's global generator, as most people's first method does."""

    def draws(self, x):
        for _ in range(3):
            yield self.network(x + torch.randn_like(x))

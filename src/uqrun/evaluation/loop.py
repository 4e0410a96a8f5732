"""The loop behind validation, testing and `uqrun-predict`. It takes a function, never a network."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from uqrun.core.prediction import Prediction
from uqrun.data.image_set import ImageSet
from uqrun.runtime.device import Runtime

log = logging.getLogger(__name__)

Predict = Callable[[Tensor], Prediction]  # from uint8 images at the working size
SECONDS_BETWEEN_LOG_LINES = 60


class HasImages(Protocol):
    @property
    def images(self) -> Tensor: ...


B = TypeVar("B", bound=HasImages)


@dataclass(frozen=True)
class Batch:
    """Consecutive images of a set, from the position `start` on."""

    start: int
    images: Tensor
    labels: Tensor

    @property
    def positions(self) -> slice:
        return slice(self.start, self.start + len(self.images))


class Sink:
    """Takes a set's predictions as they come. Each rank has its own, and sees its own share."""

    def update(self, batch: Batch, prediction: Prediction) -> None:
        raise NotImplementedError

    def skip_batch(self) -> None:
        """Called in place of `update` on a rank that has no batch in the others' last round."""

    def finish(self) -> None:
        """Called on every rank after the last batch. Here the ranks join their parts."""


@dataclass(frozen=True)
class Evaluator:
    runtime: Runtime
    seed: int | str
    batch_size: int

    def predictions(self, batches: Iterable[B], predict: Predict) -> Iterator[tuple[B, Prediction]]:
        for batch in batches:
            with torch.no_grad():
                prediction = predict(batch.images)
            yield batch, prediction

    def feed(self, name: str, images: ImageSet, predict: Predict, sinks: Sequence[Sink]) -> None:
        """One pass over a set, which serves all the sinks."""
        all_batches = images.in_order(self.batch_size)
        own_batches = self.runtime.own_share(all_batches)
        for batch, prediction in self.predictions(self._load(name, images, own_batches), predict):
            for sink in sinks:
                sink.update(batch, prediction)
        rounds = math.ceil(len(all_batches) / self.runtime.world)
        if len(own_batches) < rounds:
            for sink in sinks:
                sink.skip_batch()
        for sink in sinks:
            sink.finish()

    def _load(self, name: str, images: ImageSet, order: list[np.ndarray]) -> Iterator[Batch]:
        loaded = images.batches(order, self.runtime.device)
        bar = self.runtime.progress_bar(loaded, f"Scoring {name}", total=len(order))
        logged_at = time.monotonic()
        for (pixels, labels), positions in zip(bar, order):
            yield Batch(int(positions[0]), pixels, labels)
            if bar.disable and time.monotonic() - logged_at > SECONDS_BETWEEN_LOG_LINES:
                log.info("Scoring %s: %d of %d images", name, positions[-1] + 1, len(images))
                logged_at = time.monotonic()

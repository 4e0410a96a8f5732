"""The loop behind validation, testing and `uqrun-predict`. It takes a function, never a network."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from uqrun.core.prediction import Prediction
from uqrun.data.image_set import ImageSet
from uqrun.evaluation.batches import Batch, Enlarge, at_labels_size, tiled_images, whole_images
from uqrun.runtime.device import Runtime

log = logging.getLogger(__name__)

Predict = Callable[[Tensor], Prediction]  # from images at the working size
SECONDS_BETWEEN_LOG_LINES = 60


class HasImages(Protocol):
    @property
    def images(self) -> Tensor: ...


class Sink:
    """Takes a set's predictions as they come. Each rank has its own, and sees its own share."""

    def update(self, batch: Batch, prediction: Prediction) -> None:
        raise NotImplementedError

    def end_round(self) -> None:
        """Called on every rank at once, when each has finished some whole images, or has none."""

    def finish(self) -> None:
        """Called on every rank after the last batch. Here the ranks join their parts."""


@dataclass(frozen=True)
class Evaluator:
    runtime: Runtime
    seed: int | str
    batch_size: int

    def predictions[B: HasImages](
        self, batches: Iterable[B], predict: Predict
    ) -> Iterator[tuple[B, Prediction]]:
        for batch in batches:
            with torch.no_grad():
                prediction = predict(batch.images)
            yield batch, prediction

    def feed(
        self,
        name: str,
        images: ImageSet,
        predict: Predict,
        sinks: Sequence[Sink],
        enlarge: Enlarge | None = None,
    ) -> None:
        """One pass over a set, for all the sinks. Without `enlarge`, masks get the working size."""
        enlarge = enlarge if images.needs_enlarging else None
        all_rounds = images.in_order(1 if images.task.tiled else self.batch_size)
        own_rounds = self.runtime.own_share(all_rounds)
        for batch, prediction in self.predictions(self._load(name, images, own_rounds), predict):
            parts: Iterable[tuple[Batch, Prediction]] = [(batch, prediction)]
            if enlarge:
                parts = at_labels_size(images, batch, prediction, enlarge)
            for part in parts:
                for sink in sinks:
                    sink.update(*part)
            if batch.ends_an_image:
                for sink in sinks:
                    sink.end_round()
        if len(own_rounds) < math.ceil(len(all_rounds) / self.runtime.world):
            for sink in sinks:
                sink.end_round()
        for sink in sinks:
            sink.finish()

    def _load(self, name: str, images: ImageSet, order: list[np.ndarray]) -> Iterator[Batch]:
        device = self.runtime.device
        if images.task.tiled:
            positions = [int(position) for (position,) in order]
            batches = tiled_images(images, positions, self.batch_size, device)
        else:
            batches = whole_images(images, order, device)
        logged_at = time.monotonic()
        with self.runtime.progress_bar(order, f"Scoring {name}", total=len(order)) as bar:
            for batch in batches:
                yield batch
                bar.update(batch.ends_an_image)
                if bar.disable and time.monotonic() - logged_at > SECONDS_BETWEEN_LOG_LINES:
                    log.info("Scoring %s: %d of %d images", name, batch.positions.stop, len(images))
                    logged_at = time.monotonic()

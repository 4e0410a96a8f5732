"""The evaluation loop. It takes a function from images to predictions, never a network."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm import tqdm

from uqrun.data.image_set import ImageSet
from uqrun.errors import Refusal
from uqrun.metrics.summary import Counted
from uqrun.metrics.tally import Tally
from uqrun.prediction import Prediction
from uqrun.runtime.device import Runtime

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    positions: Tensor
    images: Tensor
    labels: Tensor
    prediction: Prediction


@dataclass(frozen=True)
class Evaluator:
    predict: Callable[[Tensor], Prediction]
    scores: list[str]  # the names of the predictions' scores
    runtime: Runtime
    seed: int
    batch_size: int

    def batches(self, name: str, images: ImageSet) -> Iterator[Batch]:
        """This rank's share. Batches and their seeds are fixed first, so the number of ranks changes no result."""
        runtime, told = self.runtime, time.monotonic()
        order = images.in_batches(self.batch_size)[runtime.rank :: runtime.world]
        quiet = None if runtime.leader else True
        loaded = tqdm(images.batches(order, runtime.device), f"Scoring {name}", len(order), False, disable=quiet)
        for (pixels, labels), positions in zip(loaded, order):
            runtime.seed(self.seed, name, int(positions[0]))
            start, count = int(positions[0]), len(positions)
            yield Batch(torch.arange(start, start + count, device=runtime.device), pixels, labels, self.predict(pixels))
            if loaded.disable and time.monotonic() - told > 60:
                log.info("Scoring %s: %d of %d images", name, start + count, len(images))
                told = time.monotonic()

    def tally(
        self, images: ImageSet, detect: bool = False, conformal: bool = False, entropy_threshold: float | None = None
    ) -> Tally:
        task = images.entry.task
        threshold = entropy_threshold if task.segmentation else None
        return Tally(len(task.classes), len(images), self.scores, detect, conformal, threshold).to(self.runtime.device)


def close(tally: Tally, name: str, images: ImageSet) -> Counted:
    sums = tally.sums()
    if not sums["block.losses"].isfinite().all():
        raise Refusal(
            f"The network's outputs on {name} are not finite. Check its weights, or use trainer.precision=fp32."
        )
    return Counted(sums, len(images), images.fingerprint)

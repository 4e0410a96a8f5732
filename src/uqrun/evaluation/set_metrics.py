"""The sink that feeds every family of metrics, and reads values and their replicates from them."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqrun.core.prediction import Prediction
from uqrun.errors import Refusal
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Sink
from uqrun.metrics import FAMILIES
from uqrun.metrics.base import Accumulator, Outcomes, SetInfo
from uqrun.metrics.class_probabilities import MOST_RANKED_CLASSES
from uqrun.metrics.detection import Detection
from uqrun.metrics.likelihood import Likelihood
from uqrun.metrics.resampling import assign_blocks
from uqrun.runtime.device import Runtime


class SetMetrics(Sink):
    """With `uncalibrated`, it scores the predictions as they were before the calibrator."""

    def __init__(
        self, name: str, info: SetInfo, runtime: Runtime, *, uncalibrated: bool = False
    ) -> None:
        self.name = name
        self.info = info
        self.negatives_from: str | None = None
        # Metrics from elsewhere, each for the whole set and then for its resamples.
        self.further: dict[str, Tensor] = {}
        self._runtime = runtime
        self._uncalibrated = uncalibrated
        self._blocks = assign_blocks(info.units).to(runtime.device)
        with runtime.device:
            self._known = torch.zeros((), dtype=torch.int64)
            self._unknown = torch.zeros((), dtype=torch.int64)
            self._accumulators = [family(info) for family in FAMILIES if family.applies_to(info)]

    def update(self, batch: Batch, prediction: Prediction) -> None:
        if self._uncalibrated and prediction.uncalibrated:
            prediction = prediction.uncalibrated
        blocks = batch.of_each(self._blocks)
        self.add(
            Outcomes(
                prediction,
                batch.labels,
                blocks,
                batch.piece,
                batch.known_in_image,
                batch.near_boundary,
            )
        )

    def add(self, outcomes: Outcomes) -> None:
        self._known += outcomes.known.sum()
        self._unknown += outcomes.unknown.sum()
        for accumulator in self._accumulators:
            accumulator.update(outcomes)

    def finish(self) -> None:
        self.known_count = int(self._runtime.sum(self._known))
        self.unknown_count = int(self._runtime.sum(self._unknown))
        for accumulator in self._accumulators:
            for sums in accumulator.buffers():
                self._runtime.sum(sums)
            accumulator.cpu()
        if not self.family(Likelihood).is_finite():
            raise Refusal(
                f"The network's outputs on {self.name} are not finite. "
                "Check its weights, or use trainer.precision=fp32."
            )

    def family[A: Accumulator](self, kind: type[A]) -> A:
        return next(found for found in self._accumulators if isinstance(found, kind))

    def take_negatives(self, name: str, info: SetInfo, lent: dict[str, np.ndarray]) -> None:
        """For a set that has only unknown images, from the set of that name."""
        self.negatives_from = name
        self.family(Detection).borrow(info, lent)

    @cached_property
    def values(self) -> dict[str, float]:
        """Each metric by its dotted name, NaN where it is undefined."""
        whole_set = self.info.resampling(bootstrap=False)
        values = {
            name: float(value)
            for accumulator in self._readable()
            for name, value in accumulator.compute(whole_set).items()
        }
        return values | {name: float(resampled[0]) for name, resampled in self.further.items()}

    @cached_property
    def class_values(self) -> dict[str, np.ndarray]:
        """Each [C]."""
        whole_set = self.info.resampling(bootstrap=False)
        return {
            name: values[0].numpy()
            for accumulator in self._readable()
            for name, values in accumulator.by_class(whole_set).items()
        }

    @cached_property
    def class_replicates(self) -> dict[str, np.ndarray]:
        """Each [C, R]. Where there are many classes or many sets, they would swamp the rest."""
        has_many_classes = len(self.info.task.classes) > MOST_RANKED_CLASSES
        if self.info.images < 2 or self.info.is_shifted or has_many_classes:
            return {}
        resampling = self.info.resampling(bootstrap=True)
        return {
            name: _centred(resampled, torch.from_numpy(self.class_values[name])).clip(0, 1).T
            for accumulator in self._readable()
            for name, resampled in accumulator.by_class(resampling).items()
        }

    @cached_property
    def replicates(self) -> dict[str, np.ndarray]:
        """The bootstrap replicates of each metric that is defined."""
        if self.info.images < 2:
            return {}
        resampling = self.info.resampling(bootstrap=True)
        replicates = {}
        for accumulator in self._readable():
            for name, resampled in accumulator.compute(resampling).items():
                if math.isfinite(self.values[name]):
                    centred = _centred(resampled, self.values[name])
                    replicates[name] = centred.clip(*accumulator.bounds(name))
        for name, resampled in self.further.items():
            if math.isfinite(self.values[name]):
                replicates[name] = resampled[1:].numpy()
        return replicates

    def curves(self) -> dict[str, Any]:
        """Small lists for curves.json."""
        curves: dict[str, Any] = {}
        for accumulator in self._readable():
            curves |= accumulator.curves()
        return _as_lists(curves)

    def _readable(self) -> Iterator[Accumulator]:
        for accumulator in self._accumulators:
            if self.known_count or not accumulator.needs_known_labels:
                yield accumulator


def _centred(resampled: Tensor, value: float | Tensor) -> np.ndarray:
    """The first row is the whole set's, in the coarse bins that the replicates use."""
    return (resampled[1:] - resampled[0] + value).numpy()


def _as_lists(curves: Any) -> Any:
    if isinstance(curves, dict):
        return {name: _as_lists(curve) for name, curve in curves.items()}
    return np.asarray(curves).round(6).tolist()

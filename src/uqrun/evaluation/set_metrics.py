"""The sink that feeds every family of metrics, and reads values and their replicates from them."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from uqrun.core.prediction import Prediction
from uqrun.errors import Refusal
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Sink
from uqrun.metrics import FAMILIES
from uqrun.metrics.base import Accumulator, Outcomes, SetInfo
from uqrun.metrics.detection import Detection
from uqrun.metrics.likelihood import Likelihood
from uqrun.metrics.resampling import assign_blocks
from uqrun.runtime.device import Runtime

A = TypeVar("A", bound=Accumulator)


class SetMetrics(Sink):
    """With `uncalibrated`, it scores the predictions as they were before the calibrator."""

    def __init__(
        self, name: str, info: SetInfo, runtime: Runtime, *, uncalibrated: bool = False
    ) -> None:
        self.name = name
        self.info = info
        self.negatives_from: str | None = None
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
        self.add(Outcomes(prediction, batch.labels, blocks, batch.piece, batch.known_in_image))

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

    def family(self, kind: type[A]) -> A:
        return next(found for found in self._accumulators if isinstance(found, kind))

    def take_negatives_from(self, other: "SetMetrics") -> None:
        """For a set that has only unknown images."""
        self.negatives_from = other.name
        self.family(Detection).negatives = other.family(Detection).negatives

    @cached_property
    def values(self) -> dict[str, float]:
        """Each metric by its dotted name, NaN where it is undefined."""
        whole_set = self.info.resampling(bootstrap=False)
        return {
            name: float(value)
            for accumulator in self._readable()
            for name, value in accumulator.compute(whole_set).items()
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
                    # The first is the whole set's, in the coarse bins that the replicates use.
                    deviations = resampled[1:] - resampled[0]
                    centred = deviations + self.values[name]
                    replicates[name] = centred.clamp(*accumulator.bounds(name)).numpy()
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


def _as_lists(curves: Any) -> Any:
    if isinstance(curves, dict):
        return {name: _as_lists(curve) for name, curve in curves.items()}
    return np.asarray(curves).round(6).tolist()

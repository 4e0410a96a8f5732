"""Fitting on held-out data: the calibrator and abstention on `val`, conformal sets on `calib`."""

import logging
from dataclasses import dataclass
from typing import Any

import torch

from uqrun.config.plan import Restored
from uqrun.data.dataset import Data
from uqrun.evaluation.held_out import CalibratorFit, ConformalFit
from uqrun.evaluation.loop import Evaluator
from uqrun.evaluation.set_metrics import SetMetrics
from uqrun.metrics.base import SetInfo
from uqrun.metrics.ranking import Ranking
from uqrun.pipeline.predictor import Predictor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOutResults:
    """The metrics on `val`. Without a calibrator, the two are the same. Without `val`, empty."""

    final: dict[str, float]
    uncalibrated: dict[str, float]


def fit_on_held_out(
    predictor: Predictor, evaluator: Evaluator, data: Data, restored: Restored | None
) -> HeldOutResults:
    """All but what is restored from an earlier run."""
    groups = restored.groups if restored else []
    is_restored = restored and "calibration" in groups
    if predictor.calibrator and not is_restored:
        data.require("val", "The calibrator")
    stored = _as_stored(restored.metrics) if restored and is_restored else None
    if stored:
        results = stored
    elif not data.val.class_counts.any():
        results = HeldOutResults({}, {})
        if not is_restored:
            predictor.abstention = torch.zeros(2, 0)
    elif is_restored:
        results = _measure(predictor, evaluator, data).results()
    else:
        results = _fit_on_val(predictor, evaluator, data)
    if predictor.conformal and "conformal" not in groups:
        calib = data.require("calib", "A conformal threshold")
        fit = ConformalFit(predictor.conformal, calib, evaluator)
        evaluator.feed("calib", calib, predictor.calibrated, [fit], predictor.enlarged)
    return results


@dataclass
class _OnVal:
    final: SetMetrics
    uncalibrated: SetMetrics

    def results(self) -> HeldOutResults:
        return HeldOutResults(self.final.values, self.uncalibrated.values)


def _fit_on_val(predictor: Predictor, evaluator: Evaluator, data: Data) -> HeldOutResults:
    calibrator = predictor.calibrator
    if calibrator:
        fit = CalibratorFit(calibrator, data.val, evaluator)
        evaluator.feed("val", data.val, predictor.pooled, [fit], predictor.enlarged)
    on_val = _measure(predictor, evaluator, data)
    if calibrator and on_val.final.values["nll"] >= on_val.uncalibrated.values["nll"]:
        log.info("Calibration does not lower the NLL over all of val, so it is left out")
        calibrator.reset_to_identity()
        on_val.final = on_val.uncalibrated
    predictor.abstention = on_val.final.family(Ranking).abstention_curve()
    return on_val.results()


def _measure(predictor: Predictor, evaluator: Evaluator, data: Data) -> _OnVal:
    info = SetInfo(
        task=data.task,
        images=len(data.val),
        fingerprint=data.val.fingerprint,
        scores=predictor.scores,
    )
    sinks = [SetMetrics("val", info, evaluator.runtime)]
    if predictor.calibrator:
        sinks.append(SetMetrics("val", info, evaluator.runtime, uncalibrated=True))
    evaluator.feed("val", data.val, predictor.calibrated, sinks, predictor.enlarged)
    return _OnVal(final=sinks[0], uncalibrated=sinks[-1])


def _as_stored(metrics: dict[str, Any]) -> HeldOutResults | None:
    """Release 0.1 did not store all that is needed of the results before calibration."""
    stored = metrics["validation"]
    if "calibration" not in metrics:
        return HeldOutResults(stored, stored)
    if "uncalibrated_entropy" not in stored:
        return None
    before = {"nll": stored["uncalibrated_nll"], "entropy": stored["uncalibrated_entropy"]}
    return HeldOutResults(stored, before)

"""Fitting the calibrator on `val`, conformal sets on `calib`, and the decisions on both."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from uqrun.calibration.decisions import Decisions, FromHeldOut, require_enough
from uqrun.config.plan import SCORES, Restored
from uqrun.data.dataset import Data
from uqrun.evaluation.held_out import CalibratorFit, ConformalFit, OutcomeSampler
from uqrun.evaluation.loop import Evaluator, Sink
from uqrun.evaluation.set_metrics import SetMetrics
from uqrun.metrics.base import SetInfo
from uqrun.pipeline.predictor import Predictor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOutResults:
    """The metrics on `val`. Without a calibrator, the two are the same. Without `val`, empty."""

    final: dict[str, float]
    uncalibrated: dict[str, float]
    decisions_are_restored: bool = False


def require_enough_for(risk: float | None, data: Data) -> None:
    """Before the training, refuse a risk that `calib` is too small ever to carry."""
    if risk is None:
        return
    calib = data.require("calib", f"risk={risk:g}")
    groups = calib.group_numbers
    units = len(calib) if groups is None else int(groups.max()) + 1
    in_groups = units < len(calib)
    clustered = in_groups or data.task.segmentation
    require_enough(risk, units, "groups" if in_groups else "images", clustered)


def fit_on_held_out(
    predictor: Predictor, evaluator: Evaluator, data: Data, restored: Restored | None
) -> HeldOutResults:
    """All but what is restored from an earlier run."""
    groups = restored.groups if restored else []
    if predictor.calibrator and "calibration" not in groups:
        fit = CalibratorFit(predictor.calibrator, data.require("val", "The calibrator"), evaluator)
        evaluator.feed("val", data.val, predictor.sampled, [fit], predictor.enlarged)

    has_val, has_calib = (split.class_counts.any() for split in (data.val, data.calib))
    still_hold = {"calibration", SCORES} <= set(groups)
    if not still_hold:
        predictor.decisions = Decisions()
    are_restored = isinstance(predictor.decisions, FromHeldOut)
    fits_decisions = has_val and has_calib and not are_restored

    results = _as_stored(restored.metrics) if restored and "calibration" in groups else None
    if has_val and (fits_decisions or not results):
        measured, on_val = _measure(
            predictor, evaluator, data, may_undo="calibration" not in groups
        )
        results = results or measured

    sinks: list[Sink] = []
    if predictor.conformal and "conformal" not in groups:
        calib = data.require("calib", "A conformal threshold")
        sinks.append(ConformalFit(predictor.conformal, calib, evaluator))
    if fits_decisions:
        on_calib = OutcomeSampler(data.calib, predictor.scorer.unknown_score, evaluator)
        sinks.append(on_calib)
    if sinks:
        evaluator.feed("calib", data.calib, predictor.calibrated, sinks, predictor.enlarged)
    if fits_decisions:
        predictor.decisions = FromHeldOut(
            on_val.sample, on_calib.sample, is_representative=data.held_out_is_representative
        )
    return replace(results or HeldOutResults({}, {}), decisions_are_restored=are_restored)


def _measure(
    predictor: Predictor, evaluator: Evaluator, data: Data, *, may_undo: bool
) -> tuple[HeldOutResults, OutcomeSampler]:
    """With `may_undo`, a calibrator that does not help over all of `val` is undone."""
    info = SetInfo(
        task=data.task,
        images=len(data.val),
        fingerprint=data.val.fingerprint,
        scores=predictor.scorer.all,
        is_val=True,
    )
    metrics = [SetMetrics("val", info, evaluator.runtime)]
    if predictor.calibrator:
        metrics.append(SetMetrics("val", info, evaluator.runtime, uncalibrated=True))
    sampler = OutcomeSampler(data.val, predictor.scorer.unknown_score, evaluator)
    evaluator.feed("val", data.val, predictor.calibrated, [*metrics, sampler], predictor.enlarged)
    results = HeldOutResults(metrics[0].values, metrics[-1].values)

    if predictor.calibrator and may_undo and results.final["nll"] >= results.uncalibrated["nll"]:
        log.info("Calibration does not lower the NLL over all of val, so it is left out")
        predictor.calibrator.reset_to_identity()
        return _measure(predictor, evaluator, data, may_undo=False)
    return results, sampler


def _as_stored(metrics: dict[str, Any]) -> HeldOutResults | None:
    """Release 0.1 did not store all that is needed of the results before calibration."""
    stored = metrics["validation"]
    if "calibration" not in metrics:
        return HeldOutResults(stored, stored)
    if "uncalibrated_entropy" not in stored:
        return None
    before = {"nll": stored["uncalibrated_nll"], "entropy": stored["uncalibrated_entropy"]}
    return HeldOutResults(stored, before)

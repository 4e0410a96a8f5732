"""Fitting on held-out data: the calibrator and abstention on `val`, conformal sets on `calib`."""

import logging
from dataclasses import dataclass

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
    """The metrics on `val`. Without a calibrator, the two are the same."""

    final: dict[str, float]
    uncalibrated: dict[str, float]


def fit_on_held_out(predictor: Predictor, evaluator: Evaluator, data: Data) -> HeldOutResults:
    runtime = evaluator.runtime
    calibrator = predictor.calibrator
    info = SetInfo(
        task=data.task,
        images=len(data.val),
        fingerprint=data.val.fingerprint,
        scores=predictor.scores,
    )
    uncalibrated = SetMetrics("val", info, runtime, uncalibrated=True)
    final = uncalibrated

    if calibrator:
        fit = CalibratorFit(calibrator, data.val, runtime)
        evaluator.feed("val", data.val, predictor.pooled, [fit])
        calibrated = SetMetrics("val", info, runtime)
        evaluator.feed("val", data.val, predictor.calibrated, [uncalibrated, calibrated])
        if calibrated.values["nll"] < uncalibrated.values["nll"]:
            final = calibrated
        else:
            log.info("Calibration does not lower the NLL over all of val, so it is left out")
            calibrator.reset_to_identity()
    else:
        evaluator.feed("val", data.val, predictor.calibrated, [uncalibrated])
    predictor.abstention = final.family(Ranking).abstention_curve()

    if predictor.conformal:
        threshold = ConformalFit(predictor.conformal, data.calib, runtime)
        evaluator.feed("calib", data.calib, predictor.calibrated, [threshold])
    return HeldOutResults(final.values, uncalibrated.values)

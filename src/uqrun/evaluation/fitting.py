"""What is fitted on held-out data: calibrators on `val`, and conformal thresholds on `calib`."""

import logging

import torch

from uqrun.calibration.conformal import Conformal, merge
from uqrun.calibration.scaling import Scaling
from uqrun.data.image_set import ImageSet
from uqrun.evaluation.loop import Evaluator, close
from uqrun.metrics.summary import Counted

log = logging.getLogger(__name__)

FITTED_VALUES = 2**22  # a calibrator sees a uniform sample of rows that holds about this many log-probabilities


def validate(evaluator: Evaluator, val: ImageSet, scaling: Scaling | None) -> tuple[Counted, Counted]:
    """Fit any calibrator, and count `val` without it and with it. A fit that does not help is undone."""
    if scaling:
        _fit_scaling(evaluator, val, scaling)
    raw, calibrated = evaluator.tally(val), evaluator.tally(val)
    for batch in evaluator.batches("val", val):
        raw.update(batch.prediction, batch.labels, batch.positions)
        if scaling:
            calibrated.update(scaling(batch.prediction), batch.labels, batch.positions)
    before = close(raw, "val", val)
    if not scaling:
        return before, before
    after = close(calibrated, "val", val)
    if after.sums["block.losses"][:, 0].sum() < before.sums["block.losses"][:, 0].sum():
        return before, after
    log.info("Calibration does not lower the NLL over all of val, so it is left as the identity")
    scaling.parameters.zero_()
    return before, before


def _fit_scaling(evaluator: Evaluator, val: ImageSet, scaling: Scaling) -> None:
    share = FITTED_VALUES / len(val.class_counts) / val.class_counts.sum()
    parts = []
    for batch in evaluator.batches("val", val):
        kept = (batch.labels >= 0) & (torch.rand(batch.labels.shape, device=batch.labels.device) < share)
        rows = batch.prediction.log_probs.movedim(1, -1)[kept]
        parts.append((int(batch.positions[0]), rows.cpu(), batch.labels[kept].cpu()))
    _, log_probs, labels = zip(*sorted(part for rank in evaluator.runtime.gather(parts) for part in rank))
    scaling.fit(torch.cat(log_probs), torch.cat(labels))
    scaling.parameters = evaluator.runtime.broadcast(scaling.parameters)


def fit_conformal(evaluator: Evaluator, calib: ImageSet, scaling: Scaling | None, conformal: Conformal) -> None:
    observed = torch.zeros(0), torch.zeros(0, dtype=torch.float64)
    for batch in evaluator.batches("calib", calib):
        prediction = scaling(batch.prediction) if scaling else batch.prediction
        observed = merge([observed, conformal.observe(prediction.log_probs, batch.labels)])
    conformal.fit(merge(evaluator.runtime.gather(observed)))
    if conformal.threshold.isinf():
        log.warning(
            "%d calibration images are too few for conformal.alpha=%g, so every set holds all classes",
            len(calib),
            conformal.alpha,
        )

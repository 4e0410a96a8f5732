"""The sinks that fit on held-out data: a calibrator, a conformal threshold, and the decisions."""

import logging

import numpy as np
import torch
from torch import Tensor

from uqrun.calibration.conformal import Conformal
from uqrun.calibration.outcomes import HeldOutSample
from uqrun.calibration.scaling import Calibrator
from uqrun.core.geometry import normalise, uploaded
from uqrun.core.noise import ImageNoise
from uqrun.core.prediction import Prediction
from uqrun.data.image_set import ImageSet
from uqrun.errors import some_of
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.label_sample import LabelSample
from uqrun.evaluation.loop import Evaluator, Sink
from uqrun.metrics.base import label_weights

log = logging.getLogger(__name__)

SAMPLED_LOG_PROBS = 2**22  # about how many a calibrator sees
SAMPLED_PIXELS = 2**17  # about how many of a split the decisions are fitted on
PIXELS_PER_IMAGE = 256  # and at least how many of each image


class CalibratorFit(Sink):
    """Fits on a uniform sample of the known images or pixels."""

    def __init__(self, calibrator: Calibrator, val: ImageSet, evaluator: Evaluator) -> None:
        self._calibrator = calibrator
        self._images = len(val)
        self._runtime = evaluator.runtime
        size = SAMPLED_LOG_PROBS / len(val.task.classes)
        self._sample = LabelSample(val, size, "calibration", evaluator)

    def update(self, batch: Batch, prediction: Prediction) -> None:
        log_probs = prediction.log_probs.movedim(1, -1)
        self._sample.add(batch, {"log_probs": log_probs, "labels": batch.labels})

    def finish(self) -> None:
        sample = self._sample.joined()
        labels = sample["labels"]
        self._calibrator.fit(sample["log_probs"], labels, min(self._images, len(labels)))
        self._calibrator.parameters = self._runtime.from_leader(lambda: self._calibrator.parameters)


class ConformalFit(Sink):
    def __init__(self, conformal: Conformal, calib: ImageSet, evaluator: Evaluator) -> None:
        self._conformal = conformal
        self._calib = calib
        self._task = calib.task
        self._shares = torch.from_numpy(calib.shares_of_group).to(evaluator.runtime.device)
        self._runtime = evaluator.runtime
        self._seed = evaluator.seed
        self._observed = conformal.nothing_observed(len(calib.task.classes))

    def update(self, batch: Batch, prediction: Prediction) -> None:
        noise = ImageNoise.of_inputs(normalise(batch.images, self._task), self._seed)
        weights = self._weights(batch)
        self._conformal.observe(self._observed, prediction.log_probs, batch.labels, noise, weights)

    def _weights(self, batch: Batch) -> Tensor:
        if self._conformal.per_class:
            by_class = self._calib.weights_by_class(batch.positions)
            return uploaded(by_class, batch.labels.device).expand(len(batch.labels), -1)
        in_image = label_weights(batch.labels, batch.known_in_image)
        return (batch.of_each(self._shares) * in_image).unsqueeze(1)

    def finish(self) -> None:
        parts = self._runtime.gather_lists(self._observed.parts())
        self._conformal.fit(self._observed.by_class(parts))
        classes = self._task.classes
        unlimited = self._conformal.threshold.isinf().expand(len(classes)).tolist()
        if any(unlimited):
            names = [name for name, is_unlimited in zip(classes, unlimited) if is_unlimited]
            log.warning(
                "%d calibration %s are too few for conformal.alpha=%g, so every set holds %s",
                self._shares.sum().round(),
                "images" if self._calib.group_numbers is None else "groups",
                self._conformal.alpha,
                "all classes" if all(unlimited) else some_of(names),
            )


class OutcomeSampler(Sink):
    """Keeps every known image, or a uniform sample of the known pixels."""

    def __init__(self, images: ImageSet, unknown_score: str, evaluator: Evaluator) -> None:
        self._unknown_score = unknown_score
        size = max(SAMPLED_PIXELS, PIXELS_PER_IMAGE * len(images))
        self._sample = LabelSample(images, size, "outcomes", evaluator)
        units = np.arange(len(images)) if images.group_numbers is None else images.group_numbers
        self._units = torch.from_numpy(units).int()

    def update(self, batch: Batch, prediction: Prediction) -> None:
        outcomes = {
            "error_log_odds": prediction.error_log_odds,
            "wrong": prediction.labels != batch.labels,
            "unknown_score": prediction.scores[self._unknown_score],
        }
        self._sample.add(batch, outcomes)

    def finish(self) -> None:
        outcomes = self._sample.joined()
        image = outcomes.pop("position")
        self.sample = HeldOutSample(**outcomes, image=image.int(), unit=self._units[image])

"""Whether an image or a pixel is unknown: a conformal test of its score against those of `calib`.

Of new ordinary images, or of a new image's ordinary pixels, at most the share `false_alarms` is
flagged on average.
"""

import math

from uqrun.calibration.conformal import conformal_quantile
from uqrun.calibration.outcomes import HeldOutSample
from uqrun.calibration.true_class_scores import WeightedScores, merge


def unknown_threshold(calib: HeldOutSample, false_alarms: float) -> float:
    """What lies above it is unknown. It is infinite if `calib` is too small to flag anything."""
    observed = merge([WeightedScores(calib.unknown_score, calib.weights())])
    return float(conformal_quantile(observed, false_alarms))


def units_to_flag_anything(false_alarms: float) -> int:
    return math.ceil(1 / false_alarms - 1 - 1e-9)

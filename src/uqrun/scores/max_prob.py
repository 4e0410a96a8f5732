"""The maximum probability (Hendrycks and Gimpel, 2017), as 1 - p so that higher is less sure."""

from torch import Tensor

from uqrun.core.prediction import Prediction
from uqrun.scores.base import Score


class MaxProb(Score):
    name = "max_prob"
    follows_calibration = True

    def __call__(self, prediction: Prediction) -> Tensor:
        return prediction.log_error.exp()

    def upper_bound(self, classes: int) -> float:
        return 1

    def sort_key(self, prediction: Prediction) -> Tensor:
        return prediction.error_log_odds

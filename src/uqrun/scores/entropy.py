"""The entropy of the pooled probabilities, in nats."""

from torch import Tensor

from uqrun.core.prediction import Prediction
from uqrun.scores.base import Score, largest_entropy


class Entropy(Score):
    name = "entropy"
    follows_calibration = True
    reports_mean = True

    def __call__(self, prediction: Prediction) -> Tensor:
        return prediction.entropy

    def upper_bound(self, classes: int) -> float:
        return largest_entropy(classes)

"""The entropy of the draws' mean, less their mean entropy (Houlsby et al., 2011).

A loss whose single pass describes a distribution, as DEC's does, may give it in closed form.
"""

from torch import Tensor

from uqrun.core.prediction import Draws, Prediction
from uqrun.scores.base import Score, largest_entropy


class MutualInformation(Score):
    name = "mutual_information"
    reports_mean = True

    def applies_to(self, draws: Draws) -> bool:
        return draws.mean_entropy is not None or self.name in draws.given_scores

    def __call__(self, prediction: Prediction) -> Tensor:
        draws = prediction.draws
        if draws.mean_entropy is None:
            return draws.given_scores[self.name]
        return (prediction.entropy - draws.mean_entropy).clamp_(min=0)

    def upper_bound(self, classes: int) -> float:
        return largest_entropy(classes)

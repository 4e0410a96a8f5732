"""A score that the loss or the method gives, such as the energy of logits."""

from torch import Tensor

from uqrun.core.prediction import Prediction
from uqrun.scores.base import Score


class Given(Score):
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, prediction: Prediction) -> Tensor:
        return prediction.draws.given_scores[self.name]

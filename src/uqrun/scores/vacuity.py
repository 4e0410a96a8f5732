"""The number of classes over the strength of DEC's Dirichlet (Sensoy et al., 2018)."""

from uqrun.core.prediction import Draws
from uqrun.scores.given import Given


class Vacuity(Given):
    reports_mean = True

    def __init__(self) -> None:
        super().__init__("vacuity")

    def applies_to(self, draws: Draws) -> bool:
        return self.name in draws.given_scores

    def upper_bound(self, classes: int) -> float:
        return 1

"""Uncertainty scores, one to a file. Every run has `BUILT_IN`; the setting `scores` adds others."""

from collections.abc import Sequence

from uqrun.core.prediction import Draws
from uqrun.scores.base import Score
from uqrun.scores.entropy import Entropy
from uqrun.scores.given import Given
from uqrun.scores.max_prob import MaxProb
from uqrun.scores.mutual_information import MutualInformation
from uqrun.scores.vacuity import Vacuity

BUILT_IN: list[type[Score]] = [MaxProb, Entropy, MutualInformation, Vacuity]


def available(candidates: Sequence[Score], draws: Draws) -> list[Score]:
    """The candidates that such draws can give, and then the loss's own scores."""
    scores = [score for score in candidates if score.applies_to(draws)]
    taken = {score.name for score in scores}
    return scores + [Given(name) for name in draws.given_scores if name not in taken]

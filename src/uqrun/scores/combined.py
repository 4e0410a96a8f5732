"""The sum of `mahalanobis` and `max_logit`, each standardised by its mean and deviation on `val`.

The first finds what looks unlike the training images, and the second what suits no class.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from uqrun.core.prediction import Pass
from uqrun.core.task import is_known
from uqrun.scores.features import State, TrainingFeatures
from uqrun.scores.mahalanobis import Mahalanobis


class Combined(Mahalanobis):
    name = "combined"
    needs_val = True

    def fit_features(  # type: ignore[override]
        self, training: TrainingFeatures, val: Callable[[], Iterable[tuple[Pass, Tensor]]]
    ) -> State:
        state = super().fit_features(training, val)
        moments = training.counts.new_zeros(3, 2)
        for one, labels in val():
            terms = self._terms(one, state)[is_known(labels)].double()
            moments += torch.stack([terms.pow(power).sum(dim=0) for power in range(3)])
        _, mean, mean_square = moments / moments[0]
        deviation = (mean_square - mean.square()).clamp(min=0).sqrt()
        deviation = torch.where(deviation > 1e-6 * mean.abs(), deviation, 1)  # as with one image
        return state | {"mean": mean.float(), "deviation": deviation.float()}

    def of_pass(self, one: Pass, state: State) -> Tensor:
        return ((self._terms(one, state) - state["mean"]) / state["deviation"]).sum(dim=-1)

    def _terms(self, one: Pass, state: State) -> Tensor:
        """[B, *S, 2]"""
        return torch.stack([super().of_pass(one, state), -one.max_logit], dim=-1)

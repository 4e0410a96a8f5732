"""Conformal sets, by conformal risk control (Angelopoulos et al., 2022).

The unit is the group, or else the image. An image's loss is the share of its known labels that
their sets miss, and a group's is the mean of its images'. With one label to a unit this is split
conformal prediction, and the threshold is the score of rank ceil((n + 1)(1 - alpha)).
`per_class` does the same for each class, over the units that hold it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from uqrun.calibration.true_class_scores import TrueClassScores, WeightedScores
from uqrun.core.noise import ImageNoise
from uqrun.core.prediction import along_classes, at_label
from uqrun.core.task import is_known


@dataclass
class Conformal:
    alpha: Annotated[float, Field(gt=0, lt=1)]
    per_class: bool = False

    def __post_init__(self) -> None:
        self.threshold = torch.tensor(torch.inf)

    def scores(self, log_probs: Tensor, noise: ImageNoise) -> Tensor:
        """[B, C, *S], never negative. A set has the classes up to the threshold."""
        raise NotImplementedError

    def nothing_observed(self, classes: int) -> TrueClassScores:
        return TrueClassScores(classes if self.per_class else 1)

    def observe(
        self,
        observed: TrueClassScores,
        log_probs: Tensor,
        labels: Tensor,
        noise: ImageNoise,
        label_weights: Tensor,
    ) -> None:
        """By `label_weights`, a unit's labels weigh 1 in all. They are [B, 1], or [B, C]."""
        scores = at_label(self.scores(log_probs, noise), labels)
        classes = labels.clamp(min=0) if self.per_class else torch.zeros_like(labels)
        weights = label_weights.gather(1, classes.reshape(len(labels), -1)).view(labels.shape)
        observed.add(scores, classes, weights * is_known(labels))

    def fit(self, by_class: Sequence[WeightedScores]) -> None:
        thresholds = torch.stack([conformal_quantile(one, self.alpha) for one in by_class])
        self.threshold = thresholds if self.per_class else thresholds[0]

    def sets(self, log_probs: Tensor, noise: ImageNoise) -> Tensor:
        self.threshold = self.threshold.to(log_probs.device)
        return self.scores(log_probs, noise) <= along_classes(self.threshold, like=log_probs)


def conformal_quantile(observed: WeightedScores, alpha: float) -> Tensor:
    """A new unit's scores pass it by at most the share alpha. With too few units it is infinite.

    The observed ones are in rising order.
    """
    units = observed.weights.sum().round()
    needed = (units + 1) * (1 - alpha) - 1e-7  # so that rounding does not add a rank
    rank = torch.searchsorted(observed.weights.cumsum(dim=0), needed)
    return observed.scores[rank] if rank < len(observed.scores) else torch.tensor(torch.inf)


@dataclass
class Threshold(Conformal):
    """Sadinle et al. (2019): every class whose probability is high enough."""

    def scores(self, log_probs: Tensor, noise: ImageNoise) -> Tensor:
        return -log_probs


@dataclass
class Aps(Conformal):
    """Randomised APS (Romano et al., 2020).

    A `penalty` on each class past the `free` likeliest makes it RAPS (Angelopoulos et al., 2021).
    """

    penalty: NonNegativeFloat = 0
    free: NonNegativeInt = 0

    def scores(self, log_probs: Tensor, noise: ImageNoise) -> Tensor:
        probs, classes = log_probs.exp().sort(dim=1, descending=True, stable=True)
        uniform = noise.uniform(probs[:, :1].shape, "conformal")
        mass = probs.cumsum(dim=1) - uniform * probs
        ranks = torch.arange(1, probs.shape[1] + 1, device=probs.device)
        penalties = self.penalty * (along_classes(ranks, like=probs) - self.free).clamp(min=0)
        return torch.empty_like(probs).scatter_(1, classes, mass + penalties)

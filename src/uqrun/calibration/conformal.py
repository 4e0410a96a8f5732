"""Conformal sets, by conformal risk control (Angelopoulos et al., 2022).

The unit is the group, or else the image. An image's loss is the share of its known labels that
their sets miss, and a group's is the mean of its images'. With one label to a unit this is split
conformal prediction, and the threshold is the score of rank ceil((n + 1)(1 - alpha)).
`per_class` does the same for each class, over the units that hold it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from uqrun.core.noise import ImageNoise
from uqrun.core.prediction import along_classes, at_label
from uqrun.core.task import is_known

LOW_BITS = 0xFFF  # the last 12 of a float32's 24 significant bits


class WeightedScores(NamedTuple):
    scores: Tensor  # distinct, and in rising order
    weights: Tensor  # how many units' worth of labels have each


@dataclass
class Conformal:
    alpha: Annotated[float, Field(gt=0, lt=1)]
    per_class: bool = False

    def __post_init__(self) -> None:
        self.threshold = torch.tensor(torch.inf)

    def scores(self, log_probs: Tensor, noise: ImageNoise) -> Tensor:
        """[B, C, *S], never negative. A set has the classes up to the threshold."""
        raise NotImplementedError

    def observe(
        self, log_probs: Tensor, labels: Tensor, noise: ImageNoise, label_weights: Tensor
    ) -> WeightedScores:
        """The true classes' scores. By `label_weights`, a unit's labels weigh 1 in all.

        They are [B] or, `per_class`, [B, C]. Then each score is an integer, which sorts by the
        class and then as the score does.
        """
        scores = at_label(self.scores(log_probs, noise), labels).abs()  # which turns -0 into 0
        if labels.ndim > 1:
            scores = _rounded_up(scores)
        scores = scores.reshape(len(labels), -1)
        known = is_known(labels).reshape(len(labels), -1)
        if self.per_class:
            classes = labels.reshape(len(labels), -1).clamp(min=0)
            scores = (classes << 32) | scores.view(torch.int32)
            weights = label_weights.gather(1, classes)
        else:
            weights = label_weights.unsqueeze(1).expand_as(known)
        return merge([WeightedScores(scores[known], weights[known])])

    def fit(self, observed: WeightedScores, classes: int) -> None:
        if not self.per_class:
            self.threshold = conformal_quantile(observed, self.alpha)
            return
        counts = (observed.scores >> 32).bincount(minlength=classes).tolist()
        scores = (observed.scores & 0xFFFFFFFF).int().view(torch.float32)
        by_class = map(WeightedScores, scores.split(counts), observed.weights.split(counts))
        self.threshold = torch.stack([conformal_quantile(one, self.alpha) for one in by_class])

    def sets(self, log_probs: Tensor, noise: ImageNoise) -> Tensor:
        self.threshold = self.threshold.to(log_probs.device)
        return self.scores(log_probs, noise) <= along_classes(self.threshold, like=log_probs)


def conformal_quantile(observed: WeightedScores, alpha: float) -> Tensor:
    """A new unit's scores pass it by at most the share alpha. With too few units it is infinite."""
    units = observed.weights.sum().round()
    needed = (units + 1) * (1 - alpha) - 1e-7  # so that rounding does not add a rank
    rank = torch.searchsorted(observed.weights.cumsum(dim=0), needed)
    return observed.scores[rank] if rank < len(observed.scores) else torch.tensor(torch.inf)


def merge(parts: Sequence[WeightedScores]) -> WeightedScores:
    scores = torch.cat([part.scores for part in parts])
    weights = torch.cat([part.weights for part in parts])
    distinct, indices = scores.unique(return_inverse=True)
    totals = weights.new_zeros(len(distinct)).index_add_(0, indices, weights)
    return WeightedScores(distinct.cpu(), totals.cpu())


def _rounded_up(scores: Tensor) -> Tensor:
    """This bounds the number of distinct scores among pixels, and can only add coverage."""
    bits = scores.view(torch.int32)
    return ((bits + LOW_BITS) & ~LOW_BITS).view(torch.float32)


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

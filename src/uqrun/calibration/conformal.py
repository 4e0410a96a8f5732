"""Conformal sets, by conformal risk control with the image as the unit (Angelopoulos et al., 2022).

An image's loss is the share of its known rows whose set misses the label. With one row to an image this is split
conformal prediction, and the threshold is the score of rank ceil((n + 1)(1 - alpha)).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from uqrun.prediction import at_label

Weighted = tuple[Tensor, Tensor]  # distinct scores in rising order, and how many images' worth of rows have each


@dataclass
class Conformal:
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.1

    def __post_init__(self) -> None:
        self.threshold = torch.tensor(torch.inf)

    def scores(self, log_probs: Tensor) -> Tensor:
        """[B, C, *S], never negative. A class is in the set if its score is at most the threshold."""
        raise NotImplementedError

    def observe(self, log_probs: Tensor, labels: Tensor) -> Weighted:
        scores, known = at_label(self.scores(log_probs), labels).abs(), (labels >= 0).reshape(len(labels), -1)
        if labels.ndim > 1:
            # Rounding up to 12 significant bits bounds the number of distinct scores, and can only add coverage.
            scores = ((scores.view(torch.int32) + 0xFFF) & ~0xFFF).view(torch.float32)
        weights = known.double() / known.sum(1, keepdim=True)
        return merge([(scores.reshape(known.shape)[known], weights[known])])

    def fit(self, observed: Weighted) -> None:
        scores, weights = observed
        images = weights.sum().round()
        rank = torch.searchsorted(weights.cumsum(0), (images + 1) * (1 - self.alpha) - 1e-7)
        self.threshold = scores[rank] if rank < len(scores) else torch.tensor(torch.inf)

    def sets(self, log_probs: Tensor) -> Tensor:
        return self.scores(log_probs) <= float(self.threshold)


def merge(parts: Iterable[Weighted]) -> Weighted:
    scores, weights = (torch.cat(column) for column in zip(*parts))
    distinct, where = scores.unique(return_inverse=True)
    return distinct.cpu(), weights.new_zeros(len(distinct)).index_add_(0, where, weights).cpu()


@dataclass
class Threshold(Conformal):
    """Sadinle et al. (2019): every class whose probability is high enough."""

    def scores(self, log_probs: Tensor) -> Tensor:
        return -log_probs


@dataclass
class Aps(Conformal):
    """Randomised APS (Romano et al., 2020).

    With a `penalty` on each class past the `free` likeliest, it is RAPS (Angelopoulos et al., 2021).
    """

    penalty: NonNegativeFloat = 0
    free: NonNegativeInt = 1

    def scores(self, log_probs: Tensor) -> Tensor:
        probs, order = log_probs.exp().sort(dim=1, descending=True, stable=True)
        ranks = torch.arange(1, probs.shape[1] + 1, device=probs.device).view(-1, *[1] * (probs.ndim - 2))
        ordered = probs.cumsum(1) - torch.rand_like(probs[:, :1]) * probs
        return torch.empty_like(probs).scatter_(1, order, ordered + self.penalty * (ranks - self.free).clamp(min=0))

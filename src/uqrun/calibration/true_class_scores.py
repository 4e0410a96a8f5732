"""The true classes' conformal scores over `calib`, collected without making the host wait."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# A float32 that is not negative sorts as its 31 bits do. A key has its class above those.
SCORE_BITS = 31
ROUNDED_BITS = 12  # of the 24 significant bits of a pixel's score


class WeightedScores(NamedTuple):
    scores: Tensor
    weights: Tensor  # how many units' worth of labels have each


def merge(parts: Sequence[WeightedScores]) -> WeightedScores:
    """On the CPU, with distinct scores in rising order."""
    scores = torch.cat([part.scores for part in parts])
    weights = torch.cat([part.weights for part in parts])
    distinct, indices = scores.unique(return_inverse=True)
    totals = weights.new_zeros(len(distinct)).index_add_(0, indices, weights)
    return WeightedScores(distinct.cpu(), totals.cpu())


class TrueClassScores:
    """Those of pixels are rounded up, which can only add coverage, and then fit in a histogram."""

    def __init__(self, classes: int) -> None:
        """With one class, all labels count together."""
        self.classes = classes
        self._of_images: list[WeightedScores] = []
        self._histogram: Tensor | None = None

    def add(self, scores: Tensor, classes: Tensor, weights: Tensor) -> None:
        """Each is [B, *S]."""
        bits = scores.abs().view(torch.int32)  # abs turns -0 into 0
        keys = (classes << SCORE_BITS) | bits
        if scores.ndim == 1:
            self._of_images.append(WeightedScores(keys, weights))
            return
        if self._histogram is None:
            self._histogram = weights.new_zeros(self.classes << (SCORE_BITS - ROUNDED_BITS))
        bins = (keys + (2**ROUNDED_BITS - 1)) >> ROUNDED_BITS
        self._histogram.scatter_add_(0, bins.flatten(), weights.flatten())

    def parts(self) -> list[WeightedScores]:
        """On the CPU, with keys for scores. `by_class` reads those of all ranks."""
        if self._histogram is None:
            return [merge(self._of_images)] if self._of_images else []
        (bins,) = self._histogram.nonzero(as_tuple=True)
        return [merge([WeightedScores(bins << ROUNDED_BITS, self._histogram[bins])])]

    def by_class(self, parts: Sequence[WeightedScores]) -> list[WeightedScores]:
        keys, weights = merge(parts)
        counts = (keys >> SCORE_BITS).bincount(minlength=self.classes).tolist()
        scores = (keys % 2**SCORE_BITS).int().view(torch.float32)
        return list(map(WeightedScores, scores.split(counts), weights.split(counts)))

"""The true classes' conformal scores over `calib`, collected without making the host wait."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from uqrun.core.counting import add_at

# A float32 that is not negative sorts as its 31 bits do. A key has its class above those.
SCORE_BITS = 31
INFINITY = 0x7F800000
# Pixels' scores get 2,048 bins for each power of two from 2^-32 to 2^32, or 1 MB for each class.
ROUNDED_BITS = 12
LOWEST = 0x2F800000
BINS = 2**17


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
        bits = scores.abs().view(torch.int32).long()  # abs turns -0 into 0
        if scores.ndim == 1:
            self._of_images.append(WeightedScores(classes << SCORE_BITS | bits, weights))
            return
        if self._histogram is None:
            self._histogram = weights.new_zeros(self.classes, BINS)
        bins = (bits + (2**ROUNDED_BITS - 1 - LOWEST)) >> ROUNDED_BITS
        add_at(self._histogram, (classes, bins.clamp_(0, BINS - 1)), weights)

    def parts(self) -> list[WeightedScores]:
        """On the CPU, with keys for scores. `by_class` reads those of all ranks."""
        if self._histogram is None:
            return [merge(self._of_images)] if self._of_images else []
        classes, bins = self._histogram.nonzero(as_tuple=True)
        bits = torch.where(bins < BINS - 1, LOWEST + (bins << ROUNDED_BITS), INFINITY)
        keys = classes << SCORE_BITS | bits
        return [WeightedScores(keys.cpu(), self._histogram[classes, bins].cpu())]

    def by_class(self, parts: Sequence[WeightedScores]) -> list[WeightedScores]:
        keys, weights = merge(parts)
        counts = (keys >> SCORE_BITS).bincount(minlength=self.classes).tolist()
        scores = (keys % 2**SCORE_BITS).int().view(torch.float32)
        return list(map(WeightedScores, scores.split(counts), weights.split(counts)))

"""Histograms in place of sorting, so that ranking a larger set takes no more memory."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uqrun.core.counting import add_at
from uqrun.core.prediction import Prediction
from uqrun.metrics.base import per_block, sums
from uqrun.metrics.resampling import Resampling
from uqrun.scores.base import Score

FINE_BINS = 2**20  # behind the reported values
COARSE_BINS = 2**12  # kept for each block, behind the intervals
# Bins are even in asinh(value) within ± this, so values up to 4 million keep their order.
ASINH_RANGE = 16.0
SMALLEST_SCORE = 1e-12
LARGEST_SCORE = 1e9


@dataclass(frozen=True)
class Bins:
    fine: Tensor
    coarse: Tensor


def to_bins(values: Tensor) -> Bins:
    return _even_bins(values.asinh(), ASINH_RANGE)


def bins_of(score: Score, prediction: Prediction) -> Bins:
    """A score with no bound may have any scale, so its bins narrow with its value."""
    keys = score.sort_key(prediction)
    if score.upper_bound(prediction.log_probs.shape[1]) is not None:
        return to_bins(keys)
    return _even_bins(_at_any_scale(keys), float(_at_any_scale(torch.tensor(LARGEST_SCORE))))


def _at_any_scale(values: Tensor) -> Tensor:
    """The second term goes on rising among values far below 1, and takes a few of the bins."""
    return values.asinh() + (values / SMALLEST_SCORE).asinh_() / 8


def _even_bins(values: Tensor, largest: float) -> Bins:
    position = values * (FINE_BINS / (2 * largest)) + FINE_BINS // 2
    fine = position.nan_to_num_().clamp_(0, FINE_BINS - 1).long()
    return Bins(fine=fine, coarse=fine // (FINE_BINS // COARSE_BINS))


def upper_edge(fine_bins: Tensor) -> Tensor:
    return ((fine_bins.double() + 1 - FINE_BINS // 2) * (2 * ASINH_RANGE / FINE_BINS)).sinh()


def cumulative_from_zero(counts: Tensor) -> Tensor:
    return F.pad(counts.cumsum(dim=0), (1, 0))


class Histogram(nn.Module):
    """Sums by bin. In `Histogram(2)` a last axis keeps two kinds apart, as right and wrong."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.fine = sums(FINE_BINS, *shape)
        self.coarse = per_block(COARSE_BINS, *shape)

    def add(self, block: Tensor, bins: Bins, weights: Tensor, kind: Tensor | None = None) -> None:
        last_index = () if kind is None else (kind,)
        add_at(self.fine, (bins.fine, *last_index), weights)
        add_at(self.coarse, (block, bins.coarse, *last_index), weights)

    def occupied(self, resampling: Resampling) -> Tensor:
        """A mask of the bins that hold anything, for a histogram of two kinds."""
        by_block = self.coarse if resampling.bootstrap else self.fine.unsqueeze(0)
        first_kind, second_kind = by_block.unbind(dim=2)
        return (first_kind + second_kind).amax(dim=0) > 0

    def read(self, resampling: Resampling, bins: Tensor) -> Tensor:
        """[R, bins, *shape], for a mask from `occupied`."""
        if resampling.bootstrap:
            return resampling.total(self.coarse[:, bins])
        return self.fine[bins].unsqueeze(0)

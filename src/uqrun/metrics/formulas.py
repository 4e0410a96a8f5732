"""Metrics from histograms. Each argument is [replicates, bins] and each result [replicates]; NaN means undefined.

Rows that share a bin count by their expectation over all orders.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def before(counts: Tensor) -> Tensor:
    return counts.cumsum(1) - counts


def among_first(rows: Tensor, values: Tensor, k: Tensor) -> Tensor:
    """The total of `values` over the first k rows, for k of shape [replicates, any]."""
    where = torch.searchsorted(rows.cumsum(1), k.contiguous()).clamp(max=rows.shape[1] - 1)
    share = (k - before(rows).gather(1, where)) / rows.gather(1, where).clamp(min=1)
    return before(values).gather(1, where) + share * values.gather(1, where)


def selective(rows: Tensor, errors: Tensor) -> dict[str, Tensor]:
    """AURC (Geifman et al., 2019), AUGRC (Traub et al., 2024) and two points of the curve. Confident bins first."""
    total, earlier, earlier_errors, rate = rows.sum(1), before(rows), before(errors), errors / rows.clamp(min=1)
    harmonic = (earlier + rows + 1).digamma() - (earlier + 1).digamma()
    # Within a bin the risk passes 5% at most once, after `slack / (rate - 5%)` rows.
    slack = 0.05 * earlier - earlier_errors + 1e-9
    partly = torch.where(slack >= 0, earlier + (slack / (rate - 0.05)).floor(), 0)
    covered = torch.where(errors <= slack + 0.05 * rows, earlier + rows, partly).amax(1)
    kept = (0.8 * total - 1e-9).ceil()[:, None]
    return {
        "aurc": (errors + (earlier_errors - rate * earlier) * harmonic).sum(1) / total,
        "augrc": (rows * earlier_errors + errors * (rows + 1) / 2).sum(1) / total**2,
        "coverage_at_5_risk": torch.where(covered > 0, covered / total, torch.nan),
        "risk_at_80_coverage": (among_first(rows, errors, kept) / kept)[:, 0],
    }


def binned_calibration(rows: Tensor, gaps: Tensor) -> dict[str, Tensor]:
    """ECE and MCE (Naeini et al., 2015). `gaps` is each bin's total confidence less its right rows."""
    total = rows.sum(1, keepdim=True)
    worst = torch.where(rows * 1000 >= total, gaps.abs() / rows, 0).amax(1)
    return {"ece": gaps.abs().sum(1) / total[:, 0], "mce": worst}


def adaptive_ece(rows: Tensor, gaps: Tensor, bins: int) -> Tensor:
    """ECE over bins of equal mass (Nixon et al., 2019). Spare rows go to the least confident bins."""
    total, steps = rows.sum(1, keepdim=True), torch.arange(bins + 1)
    edges = steps * (total // bins) + torch.minimum(steps, total % bins)
    return among_first(rows.flip(1), gaps.flip(1), edges).diff(dim=1).abs().sum(1) / total[:, 0]


def smooth_ece(rows: Tensor, gaps: Tensor, confidence: Tensor, cells: int, steps: int) -> Tensor:
    """Błasiok and Nakkiran (2024): the smoothed error at the bandwidth that equals it. `confidence` is [bins].

    The reflected Gaussian kernel is a circular convolution of the residuals beside their mirror image.
    """
    position = (confidence * cells - 0.5).clamp(0, cells - 1)
    left, share = position.long(), position.frac()
    grid = gaps.new_zeros(len(gaps), cells + 1).index_add_(1, left, gaps * (1 - share))
    grid = grid.index_add_(1, left + 1, gaps * share)[:, :cells] / rows.sum(1, keepdim=True)
    spectrum = torch.fft.rfft(torch.cat([grid, grid.flip(1)], dim=1))
    frequency = (math.pi * torch.arange(cells + 1)).square() / 2

    def error(bandwidth: Tensor) -> Tensor:
        damping = (-frequency * bandwidth[:, None].square()).clamp_(min=-60).exp_()
        return torch.fft.irfft(spectrum * damping).abs().sum(1) / 2

    # The error falls as the bandwidth grows, so a bandwidth and its error always lie on either side of the answer.
    low, high = grid.sum(1).abs(), grid.abs().sum(1)
    for _ in range(steps):
        middle = (low + high) / 2
        value = error(middle)
        low, high = low.maximum(middle.minimum(value)), high.minimum(middle.maximum(value))
    return (low + high) / 2


def detection(known: Tensor, unknown: Tensor) -> dict[str, Tensor]:
    """Unknown rows are the positives, and later bins have higher scores."""
    negatives, positives = known.flip(1), unknown.flip(1)
    false, true = negatives.cumsum(1), positives.cumsum(1)
    all_false, all_true = false[:, -1], true[:, -1]
    at_95 = torch.searchsorted(true, 0.95 * all_true[:, None] - 1e-9)
    values = {
        "auroc": (negatives * (true - positives / 2)).sum(1) / all_false / all_true,
        "aupr": (positives * true / (true + false).clamp(min=1)).sum(1) / all_true,
        "fpr95": false.gather(1, at_95)[:, 0] / all_false,
    }
    return {name: torch.where(all_false * all_true > 0, value, torch.nan) for name, value in values.items()}


def with_origin(counts: Tensor) -> Tensor:
    """Running totals of one histogram, starting from 0."""
    return F.pad(counts.cumsum(0), (1, 0))

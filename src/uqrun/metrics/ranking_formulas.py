"""Metrics from histograms whose most confident bins come first.

Each argument is [R, bins] and each result [R]. `gaps` is a bin's total confidence less its right
predictions. Predictions that share a bin count by their expectation over all orders.
"""

import math

import torch
from torch import Tensor

ROUNDING = 1e-9  # so that a product which should be whole is not rounded the wrong way


def aurc(counts: Tensor, errors: Tensor) -> Tensor:
    """The area under the risk-coverage curve (Geifman et al., 2019)."""
    earlier = _in_earlier_bins(counts)
    error_rate = errors / counts.clamp(min=1)
    # The sum of 1 / k over the ranks k that a bin holds.
    harmonic = (earlier + counts + 1).digamma() - (earlier + 1).digamma()
    summed_risk = errors + (_in_earlier_bins(errors) - error_rate * earlier) * harmonic
    return summed_risk.sum(dim=1) / counts.sum(dim=1)


def augrc(counts: Tensor, errors: Tensor) -> Tensor:
    """The area under the generalised risk-coverage curve (Traub et al., 2024)."""
    summed_errors = counts * _in_earlier_bins(errors) + errors * (counts + 1) / 2
    return summed_errors.sum(dim=1) / counts.sum(dim=1) ** 2


def coverage_at_risk(counts: Tensor, errors: Tensor, risk: float) -> Tensor:
    """The largest share that can be accepted within the risk, or 0."""
    earlier = _in_earlier_bins(counts)
    error_rate = errors / counts.clamp(min=1)
    errors_to_spare = risk * earlier - _in_earlier_bins(errors) + ROUNDING
    whole_bin_fits = errors <= errors_to_spare + risk * counts
    # Otherwise the risk is passed within the bin, once the errors to spare are used up.
    fitting_part = (errors_to_spare / (error_rate - risk)).floor()
    with_part = torch.where(errors_to_spare >= 0, earlier + fitting_part, 0)
    accepted = torch.where(whole_bin_fits, earlier + counts, with_part)
    return accepted.amax(dim=1) / counts.sum(dim=1)


def risk_at_coverage(counts: Tensor, errors: Tensor, coverage: float) -> Tensor:
    accepted = (coverage * counts.sum(dim=1, keepdim=True) - ROUNDING).ceil()
    return (_among_first(accepted, counts, errors) / accepted).squeeze(1)


def adaptive_ece(counts: Tensor, gaps: Tensor, bins: int) -> Tensor:
    """ECE in bins of equal mass (Nixon et al., 2019). The least confident take the rest."""
    total = counts.sum(dim=1, keepdim=True)
    steps = torch.arange(bins + 1)
    edges = steps * (total // bins) + torch.minimum(steps, total % bins)
    gap_up_to_edge = _among_first(edges, counts.flip(1), gaps.flip(1))
    return gap_up_to_edge.diff(dim=1).abs().sum(dim=1) / total.squeeze(1)


def smooth_ece(counts: Tensor, gaps: Tensor, confidence: Tensor, cells: int, steps: int) -> Tensor:
    """Błasiok and Nakkiran (2024): the smoothed error, at the bandwidth that equals it.

    `confidence` [bins] is each bin's mean. The search for the bandwidth takes `steps` bisections.
    """
    residuals = _on_even_grid(gaps, confidence, cells) / counts.sum(dim=1, keepdim=True)
    # The reflected Gaussian kernel is a circular convolution beside the mirror image.
    spectrum = torch.fft.rfft(torch.cat([residuals, residuals.flip(1)], dim=1))
    decay = (math.pi * torch.arange(cells + 1)).square() / 2

    def smoothed_error(bandwidth: Tensor) -> Tensor:
        exponent = -decay * bandwidth.unsqueeze(1).square()
        damping = exponent.clamp_(min=-60).exp_()  # smaller numbers would be slow, and add nothing
        return torch.fft.irfft(spectrum * damping).abs().sum(dim=1) / 2

    # The error falls as the bandwidth grows, so the two always lie on either side of the answer.
    low = residuals.sum(dim=1).abs()
    high = residuals.abs().sum(dim=1)
    for _ in range(steps):
        bandwidth = (low + high) / 2
        error = smoothed_error(bandwidth)
        low = torch.maximum(low, torch.minimum(bandwidth, error))
        high = torch.minimum(high, torch.maximum(bandwidth, error))
    return (low + high) / 2


def _on_even_grid(values: Tensor, positions: Tensor, cells: int) -> Tensor:
    """[R, cells] over 0 to 1. Each value is shared between the two cells around its position."""
    place = (positions * cells - 0.5).clamp(0, cells - 1)
    left_cell = place.long()
    right_share = place.frac()
    grid = values.new_zeros(len(values), cells + 1)
    grid.index_add_(1, left_cell, values * (1 - right_share))
    grid.index_add_(1, left_cell + 1, values * right_share)
    return grid[:, :cells]


def _in_earlier_bins(values: Tensor) -> Tensor:
    return values.cumsum(dim=1) - values


def _among_first(k: Tensor, counts: Tensor, values: Tensor) -> Tensor:
    """The total of `values` over the first k predictions, for k of shape [R, any]."""
    last_bin = torch.searchsorted(counts.cumsum(dim=1), k.contiguous())
    last_bin = last_bin.clamp(max=counts.shape[1] - 1)
    in_last_bin = k - _in_earlier_bins(counts).gather(1, last_bin)
    share = in_last_bin / counts.gather(1, last_bin).clamp(min=1)
    return _in_earlier_bins(values).gather(1, last_bin) + share * values.gather(1, last_bin)

"""How well a score of whole images ranks those whose masks are worst (Zenk et al., 2025)."""

import numpy as np
import torch
from torch import Tensor

from uqrun.metrics.ranking_formulas import aurc


def failure_detection(
    uncertainty: np.ndarray, risk: np.ndarray, weights: Tensor
) -> dict[str, Tensor]:
    """Each metric [R], from values [images] and how often each resample has them [R, images].

    Spearman's correlation keeps the ranks of the whole set in every resample.
    """
    distinct, place = np.unique(uncertainty, return_inverse=True)
    counts, errors = (
        weights.new_zeros(len(weights), len(distinct)).index_add_(1, torch.from_numpy(place), one)
        for one in (weights, weights * torch.from_numpy(risk))
    )
    return {
        "aurc": aurc(counts, errors),
        "spearman": _correlation(_ranks(uncertainty), _ranks(risk), weights),
    }


def _ranks(values: np.ndarray) -> Tensor:
    """Equal values share the mean of theirs."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return torch.from_numpy((counts.cumsum() - (counts - 1) / 2)[place])


def _correlation(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    shares = weights / weights.sum(dim=1, keepdim=True)
    x_off, y_off = (one - (shares @ one).unsqueeze(1) for one in (x, y))
    spread = (shares * x_off.square()).sum(dim=1) * (shares * y_off.square()).sum(dim=1)
    covariance = (shares * x_off * y_off).sum(dim=1)
    return torch.where(spread > 1e-9, covariance / spread.sqrt(), torch.nan)

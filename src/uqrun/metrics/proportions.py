"""95% intervals of a proportion that hold near 0 and 1, where resamples all agree.

Independent images get Clopper and Pearson's. Where errors come in clusters, the beta distribution
gets the clusters' own variance, as in Korn and Graubard (1998). A rare bad cluster may be missing
from a small set, so each bound also counts a part of a cluster on its own side.
"""

import numpy as np
from torch import Tensor
lazy from scipy import special

from uqrun.metrics.base import SetInfo
from uqrun.metrics.resampling import BLOCKS

TAIL = 0.025
NORMAL_QUANTILE = 1.96
UNSEEN_CLUSTERS = 0.5
# A mask is hardly ever all wrong. The unseen one has this many times the errors of the worst seen.
WORSE_THAN_THE_WORST = 2


def proportion_intervals(hits: Tensor, trials: Tensor, info: SetInfo) -> np.ndarray:
    """[K, 2], from counts [BLOCKS, K]. It is NaN where there is no trial."""
    right = hits.numpy()
    total = trials.numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        low = _lower_bounds(right, total, info)
        high = 1 - _lower_bounds(total - right, total, info)
    return np.where(total.sum(axis=0)[:, None] > 0, np.stack([low, high], axis=1), np.nan)


def _lower_bounds(hits: np.ndarray, trials: np.ndarray, info: SetInfo) -> np.ndarray:
    all_hits = hits.sum(axis=0)
    all_trials = trials.sum(axis=0)
    bounds = special.betaincinv(all_hits, all_trials - all_hits + 1, TAIL)
    units = int(info.units.max()) + 1
    if info.task.segmentation or units < info.images:
        worst = np.zeros_like(all_hits)
        if info.task.segmentation:
            worst_seen = np.where(trials > 0, 1 - hits / trials, 0).max(axis=0)
            worst = np.where(worst_seen > 0, 1 - WORSE_THAN_THE_WORST * worst_seen, 0).clip(min=0)
        bounds = np.fmin(bounds, _over_clusters(hits, trials, units, worst))
    return np.where(all_hits > 0, bounds, 0)


def _over_clusters(
    hits: np.ndarray, trials: np.ndarray, units: int, worst: np.ndarray
) -> np.ndarray:
    """`worst` is the proportion in the cluster that was not seen."""
    blocks = (trials > 0).sum(axis=0)
    # A block may hold several units. This many with any trial would fill as many blocks.
    used = min(units, BLOCKS)
    clusters = units * (1 - (1 - blocks / used) ** (used / units))
    usual_size = trials.sum(axis=0) / clusters

    total = trials.sum(axis=0) + UNSEEN_CLUSTERS * usual_size
    share = (hits.sum(axis=0) + UNSEEN_CLUSTERS * usual_size * worst) / total
    freedom = (blocks - 1).clip(min=1)
    seen = np.square(hits - hits.sum(axis=0) / trials.sum(axis=0) * trials).sum(axis=0)
    seen *= blocks / freedom * (special.stdtrit(freedom, 1 - TAIL) / NORMAL_QUANTILE) ** 2
    unseen = UNSEEN_CLUSTERS * np.square(usual_size * (worst - share))
    effective_size = share * (1 - share) * total**2 / (seen + unseen)
    return special.betaincinv(share * effective_size, (1 - share) * effective_size, TAIL)

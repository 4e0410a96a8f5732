"""Intervals that resample seeds and blocks of images together."""

from functools import cache

import numpy as np
lazy from scipy.special import stdtrit

from uqrun.report.columns import Direction

Interval = tuple[float, float]

ROUNDING = 1e-6  # differences this small come from float32
NORMAL_QUANTILE = 1.96


def replicates_of_mean(values: np.ndarray, replicates: np.ndarray, stream: int) -> np.ndarray:
    """The replicates [metrics, R] of the mean over seeds.

    `values` is [seeds, metrics], and `replicates` is [seeds, metrics, R].
    Calls with one `stream` draw the same seeds, which pairs them. The images are always paired.
    """
    seeds, _, count = replicates.shape
    deviations = values - values.mean(axis=0)
    from_seeds = deviations.T @ _seed_weights(seeds, count, stream).T
    return replicates.mean(axis=0) + from_seeds


@cache
def _seed_weights(seeds: int, replicates: int, stream: int) -> np.ndarray:
    """[replicates, seeds]. A few seeds understate their spread, so it is widened to Student's t."""
    if seeds == 1:
        return np.ones((replicates, 1))
    even = np.full(seeds, 1 / seeds)
    drawn = np.random.RandomState(stream).multinomial(seeds, even, replicates) / seeds
    unbiasing = np.sqrt(seeds / (seeds - 1))
    widening = stdtrit(seeds - 1, 0.975) / NORMAL_QUANTILE * unbiasing
    return widening * (drawn - even) + even


def percentile_intervals(replicates: np.ndarray) -> list[Interval | None]:
    """Each metric's 95% interval, or None if no replicate defines it. np.nanpercentile is slow."""
    ordered = np.sort(replicates, axis=1)  # NaN goes last
    defined = np.isfinite(ordered).sum(axis=1, keepdims=True)
    ranks = np.maximum(defined - 1, 0) * [0.025, 0.975]
    bounds = np.take_along_axis(ordered, ranks.round().astype(int), axis=1)
    return [(low, high) if np.isfinite(low) else None for low, high in bounds.tolist()]


def verdict(difference: Interval, better: Direction | None) -> str:
    """`better`, `worse`, or nothing if the interval holds zero."""
    low, high = difference
    if low > ROUNDING:
        direction = "higher"
    elif high < -ROUNDING:
        direction = "lower"
    else:
        return ""
    if better is None:
        return ""
    return "better" if direction == better else "worse"

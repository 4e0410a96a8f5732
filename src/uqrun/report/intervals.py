"""Intervals that resample seeds and blocks of images together."""

from functools import cache

import numpy as np

NOISE = 1e-6  # differences this small are float32 rounding


@cache
def _seed_weights(seeds: int, replicates: int, stream: int) -> np.ndarray:
    """[replicates, seeds]. A few seeds understate their spread, so deviations are widened to Student's t."""
    if seeds == 1:
        return np.ones((replicates, 1))
    from scipy.special import stdtrit

    drawn = np.random.RandomState(stream).multinomial(seeds, np.full(seeds, 1 / seeds), replicates) / seeds
    widening = stdtrit(seeds - 1, 0.975) / 1.96 * np.sqrt(seeds / (seeds - 1))
    return widening * (drawn - 1 / seeds) + 1 / seeds


def of_mean(values: np.ndarray, replicates: np.ndarray, stream: int = 0) -> np.ndarray:
    """Replicates [metrics, R] of the mean over seeds, from values [seeds, metrics] and their [seeds, metrics, R].

    Calls with one `stream` draw the same seeds, which pairs them. The images are always paired.
    """
    weights = _seed_weights(len(values), replicates.shape[2], stream)
    return replicates.mean(0) + (values - values.mean(0)).T @ weights.T


def bounds(replicates: np.ndarray) -> np.ndarray:
    """[metrics, 2], NaN for a metric that no replicate defines."""
    ordered = np.sort(replicates, axis=1)  # NaN goes last
    last = np.maximum(np.isfinite(ordered).sum(1, keepdims=True) - 1, 0)
    return np.take_along_axis(ordered, (last * [0.025, 0.975]).round().astype(int), axis=1)


def verdict(low: float, high: float, better: int) -> str:
    direction = int(low > NOISE) - int(high < -NOISE)
    return {1: "better", -1: "worse", 0: ""}[direction * better]

"""What a few of a data set's training images say of its depth and its bands."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uqrun.core.task import Task
from uqrun.data.bands import read_bands
from uqrun.data.images import UNREADABLE

log = logging.getLogger(__name__)

SAMPLED_SIDE = 512  # about how many of an image's rows and columns give its means


@dataclass(frozen=True)
class _Sample:
    fits_8_bits: bool
    low: float
    high: float
    bands: list[np.ndarray]  # some valid values of each


def fitted_to(files: Sequence[Path], task: Task) -> Task:
    """With the files' range, and their own means and deviations unless they are grey or RGB."""
    samples = list(_samples(files, task))
    if task.value_range is None and not all(sample.fits_8_bits for sample in samples):
        low = min(sample.low for sample in samples)
        high = max(sample.high for sample in samples)
        task = replace(task, value_range=(low, max(high, low + 1e-6)))
        log.info("The images' values run from %g to %g", low, high)

    count = max((len(sample.bands) for sample in samples), default=task.channels)
    if count in (1, 3, task.channels):
        return task
    log.info("The images have %d bands, which are normalised by their own means", count)
    widest = [sample for sample in samples if len(sample.bands) == count]
    low, high = task.value_range or (0, 255 if widest[0].high <= 255 else 2**16 - 1)
    by_band = zip(*(sample.bands for sample in widest))
    shares = [(np.concatenate([*band, [low]]) - low) / (high - low) for band in by_band]
    return replace(
        task,
        mean=tuple(float(f"{values.mean():.4g}") for values in shares),
        std=tuple(float(f"{values.std():.4g}") or 1.0 for values in shares),
    )


def _samples(files: Sequence[Path], task: Task) -> Iterator[_Sample]:
    for file in files:
        with suppress(*UNREADABLE):  # it is reported on decoding
            bands = read_bands(file, task.most_pixels)
            if bands is None:
                continue
            step = max(bands.values.shape[1:]) // SAMPLED_SIDE + 1
            ends = []
            some = []
            for plane in bands.values:
                valid = plane[bands.are_valid(plane)]
                ends += [valid.min(), valid.max()] if len(valid) else []
                some.append(valid[:: step**2].astype(np.float64))
            yield _Sample(bands.fit_8_bits, float(min(ends)), float(max(ends)), some)

"""The bins in which rows are ranked, and the blocks of images that intervals resample."""

import math

import numpy as np
import torch
from torch import Tensor

from uqrun.prediction import Prediction

FINE = 2**20  # bins behind the reported values
COARSE = 2**12  # bins kept for each block, behind the intervals
REACH = 16.0  # bins are even in asinh(value) from -REACH to REACH, so values up to 4 million keep their order
BLOCKS = 64
REPLICATES = 1000


def to_bin(values: Tensor) -> Tensor:
    return (values.asinh() * (FINE / (2 * REACH)) + FINE // 2).nan_to_num_().clamp_(0, FINE - 1).long()


def upper_edge(bins: Tensor) -> Tensor:
    return ((bins.double() + 1 - FINE // 2) * (2 * REACH / FINE)).sinh()


def score_bins(prediction: Prediction) -> dict[str, Tensor]:
    """A bounded score crowds at both ends of its range, so it is binned by its log-odds within that range."""
    most = math.log(prediction.log_probs.shape[1]) * (1 + 1e-6)
    bounds = {"entropy": most, "mutual_information": most, "vacuity": 1}
    keys = prediction.scores | {"max_prob": prediction.doubt}
    return {
        name: to_bin((values / bounds[name]).clamp_(0, 1).logit_() if name in bounds else values)
        for name, values in keys.items()
    }


def assign_blocks(images: int) -> Tensor:
    """Each image's block. The shuffle is fixed, and keeps a set that is sorted by class from shaping the blocks."""
    return torch.from_numpy(np.random.RandomState(0).permutation(images) % BLOCKS)


def resampling_weights(images: int, fingerprint: str) -> Tensor:
    """[REPLICATES, BLOCKS]: the same for every run on one test set, so that their differences are paired."""
    used = min(images, BLOCKS)
    weights = np.zeros((REPLICATES, BLOCKS))
    # Drawing one block fewer than there are takes the bias out of the variance (Rao and Wu, 1988).
    random = np.random.RandomState(int(fingerprint[:8], 16))
    weights[:, :used] = random.multinomial(used - 1, np.full(used, 1 / used), REPLICATES)
    return torch.from_numpy(weights)

"""Intervals come from the same formulas as values do, on reweighted blocks of images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

BLOCKS = 64
REPLICATES = 1000


def assign_blocks(units: np.ndarray) -> Tensor:
    """Each image's block, from the number of its unit: its group, or itself.

    A fixed shuffle keeps a set that is sorted by class from shaping them.
    """
    shuffled = np.random.RandomState(0).permutation(int(units.max()) + 1)
    return torch.from_numpy(shuffled[units] % BLOCKS)


@dataclass(frozen=True)
class Resampling:
    """Adds up a set's blocks: as they are, and with `bootstrap` also in each replicate after that.

    Every run on one test set draws the same replicates, so that their differences are paired.
    """

    units: int
    fingerprint: str
    bootstrap: bool

    def total(self, per_block: Tensor) -> Tensor:
        """[R, ...] from [BLOCKS, ...]. R is 1, or 1 + REPLICATES."""
        return torch.tensordot(self.weights, per_block, dims=1)

    @cached_property
    def weights(self) -> Tensor:
        """[R, BLOCKS]: how often each resample has each block."""
        whole_set = np.ones((1, BLOCKS))
        if not self.bootstrap:
            return torch.from_numpy(whole_set)
        used = min(self.units, BLOCKS)
        random = np.random.RandomState(int(self.fingerprint[:8], 16))
        replicates = np.zeros((REPLICATES, BLOCKS))
        # Drawing one block fewer than there are unbiases the variance (Rao and Wu, 1988).
        replicates[:, :used] = random.multinomial(used - 1, np.full(used, 1 / used), REPLICATES)
        return torch.from_numpy(np.concatenate([whole_set, replicates]))

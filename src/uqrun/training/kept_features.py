"""A frozen backbone's features of `train` and `val`, computed once and kept in the cache.

They are looked up by the images themselves, so the training loop and the methods do not know.
"""

import logging
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from uqrun.data.cache import lock_of
from uqrun.data.cache_entry import ABOUT, IMAGES, INDEX
from uqrun.storage import disk
from uqrun.storage.files import (
    DAMAGE,
    file_digest,
    flush_to_disk,
    locked,
    read_arrays,
    staged,
    write_arrays,
    write_text,
)

log = logging.getLogger(__name__)

STEPS_PER_DEVIATION = 256  # inputs are rounded to these, which are finer than 8 bits, to be known
LARGEST_HALF = 65504


class KeptFeatures:
    """In float16. Called with a batch, it gives the features only if it has them all."""

    def __init__(self, folder: Path) -> None:
        index = read_arrays(folder / INDEX)
        if file_digest(folder / IMAGES) != index["digest"]:
            raise ValueError("a checksum differs")
        self._rows = {key: row for row, key in enumerate(index["keys"].tolist())}
        self._file = folder / IMAGES
        self._shape = tuple(index["shape"].tolist())

    def forget(self) -> None:
        """From now on it has nothing, and so a look-up no longer makes the host wait."""
        self._rows = {}

    def __call__(self, x: Tensor) -> Tensor | None:
        if not self._rows:
            return None
        rows = [self._rows.get(key, -1) for key in keys_of(x)]
        if -1 in rows:
            return None
        # Mapped anew each time, so that pages read earlier do not count towards the job's memory.
        mapped: np.ndarray = np.memmap(self._file, np.float16, "r", shape=self._shape)
        return torch.from_numpy(np.asarray(mapped[rows])).to(x.device).float()


def keep_features(
    features: nn.Module, batches: Iterable[Tensor], images: int, folder: Path, about: str
) -> KeptFeatures:
    """The batches are read only if `folder` does not hold their features yet."""
    with locked(lock_of(folder), "computing the same features"):
        with suppress(FileNotFoundError, *DAMAGE):
            kept = KeptFeatures(folder)
            with suppress(OSError):  # the entry may be another user's
                os.utime(folder)  # the time of its last use, which pruning goes by
            return kept
        log.info("Running the frozen backbone once on %d images", images)
        with staged(folder) as partial:
            write_text(partial / ABOUT, about)
            _write(features, batches, images, partial)
        return KeptFeatures(folder)


@torch.no_grad()
def _write(features: nn.Module, batches: Iterable[Tensor], images: int, folder: Path) -> None:
    keys: list[int] = []
    with (folder / IMAGES).open("wb") as file:
        for x in batches:
            values = features(x).clamp(-LARGEST_HALF, LARGEST_HALF).half().cpu().contiguous()
            if not keys:
                needed = images * values[0].numel() * values.element_size()
                disk.require_room("The features", [disk.Need("cache_dir", folder, needed)])
            file.write(values.numpy().data)
            keys += keys_of(x)
        flush_to_disk(file)
    shape = (len(keys), *values.shape[1:])
    index = {"keys": keys, "shape": shape, "digest": file_digest(folder / IMAGES)}
    write_arrays(folder / INDEX, index)


def keys_of(x: Tensor) -> list[int]:
    """A 64-bit hash of each image: a sum with random weights, which is left to overflow."""
    steps = (x * STEPS_PER_DEVIATION).round_().long().flatten(start_dim=1)
    return steps.mul_(_weights(math.prod(x.shape[1:]), x.device)).sum(dim=1).tolist()


@lru_cache(maxsize=2)
def _weights(count: int, device: torch.device) -> Tensor:
    random = np.random.RandomState(0).randint(-(2**63), 2**63, count, np.int64)
    return torch.from_numpy(random | 1).to(device)

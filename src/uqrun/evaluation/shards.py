"""Saved predictions: one shard for each batch, all written by the leader."""

from pathlib import Path

import numpy as np

from uqrun.evaluation.loop import Batch
from uqrun.files import write_arrays
from uqrun.prediction import Prediction
from uqrun.runtime.device import Runtime


class Shards:
    def __init__(self, folder: Path, names: np.ndarray, runtime: Runtime) -> None:
        self.folder, self.names, self.runtime = folder, names, runtime
        self.written = 0

    def add(self, batch: Batch, prediction: Prediction) -> None:
        tensors = {"probs": prediction.log_probs.exp(), "labels": batch.labels.short(), **prediction.scores}
        if prediction.sets is not None:
            tensors["sets"] = prediction.sets
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        self._round({"names": self.names[batch.positions.cpu().numpy()], **arrays})

    def close(self) -> None:
        """A rank that has run out of batches still takes part in the others' last round."""
        while self._round({}):
            pass

    def _round(self, arrays: dict[str, np.ndarray]) -> bool:
        shards = [shard for shard in self.runtime.gather(arrays) if shard]
        for shard in shards if self.runtime.leader else ():
            write_arrays(self.folder / f"{self.written:06d}.npz", shard)
            self.written += 1
        return bool(shards)

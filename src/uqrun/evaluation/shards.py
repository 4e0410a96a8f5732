"""The sink that saves predictions: a file for each batch, all written by the leader."""

from pathlib import Path

import numpy as np

from uqrun.core.prediction import Prediction
from uqrun.evaluation.loop import Batch, Sink
from uqrun.runtime.device import Runtime
from uqrun.storage.files import write_arrays


class Shards(Sink):
    def __init__(self, folder: Path, names: np.ndarray, runtime: Runtime) -> None:
        self._folder = folder
        self._names = names
        self._runtime = runtime
        self._written = 0

    def update(self, batch: Batch, prediction: Prediction) -> None:
        tensors = {
            "probs": prediction.log_probs.exp(),
            "labels": batch.labels.short(),
            **prediction.scores,
        }
        if prediction.sets is not None:
            tensors["sets"] = prediction.sets
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        self._exchange([{"names": self._names[batch.positions], **arrays}])

    def skip_batch(self) -> None:
        self._exchange([])

    def _exchange(self, own: list[dict[str, np.ndarray]]) -> None:
        shards = self._runtime.gather_lists(own)
        if self._runtime.leader:
            for shard in shards:
                write_arrays(self._folder / f"{self._written:06d}.npz", shard)
                self._written += 1

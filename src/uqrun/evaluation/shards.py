"""The sink that saves predictions: a file for each batch, or each image that has its own size."""

from pathlib import Path

import numpy as np

from uqrun.core.pieces import Canvas
from uqrun.core.prediction import Prediction
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Sink
from uqrun.runtime.device import Runtime
from uqrun.storage.files import write_arrays


class Shards(Sink):
    def __init__(self, folder: Path, names: np.ndarray, runtime: Runtime) -> None:
        self._folder = folder
        self._names = names
        self._runtime = runtime
        self._written = 0
        self._waiting: list[tuple[int, dict[str, np.ndarray]]] = []  # with their positions

    def update(self, batch: Batch, prediction: Prediction) -> None:
        tensors = {
            "probs": prediction.log_probs.exp(),
            "labels": batch.labels.short(),
            **prediction.scores,
        }
        if prediction.sets is not None:
            tensors["sets"] = prediction.sets
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        if batch.piece:
            if batch.piece.is_first:
                self._canvas = Canvas(batch.piece.size)
            self._canvas.add(batch.piece, arrays)
            arrays = {name: values[None] for name, values in self._canvas.maps.items()}
        if batch.ends_an_image:
            self._waiting.append((batch.start, {"names": self._names[batch.positions], **arrays}))

    def end_round(self) -> None:
        shards = self._runtime.gather_lists(self._waiting)
        self._waiting = []
        if self._runtime.leader:
            for _, shard in sorted(shards, key=lambda pair: pair[0]):
                write_arrays(self._folder / f"{self._written:06d}.npz", shard)
                self._written += 1

"""The sink that keeps the few images which pictures show."""

import math

import numpy as np

from uqrun.core.prediction import Prediction
from uqrun.evaluation.loop import Batch, Sink
from uqrun.metrics.base import SetInfo
from uqrun.runtime.device import Runtime

Arrays = dict[str, np.ndarray]  # each has a first axis over images


class Examples(Sink):
    """Evenly spaced images, alike for all methods, and a classifier's most and least certain."""

    def __init__(self, info: SetInfo, runtime: Runtime) -> None:
        segmentation = info.task.segmentation
        fixed_count = 3 if segmentation else 6
        longest_side = 512 if segmentation else 128
        self._extreme_count = 0 if segmentation else 8
        self._fixed = np.linspace(0, info.images - 1, fixed_count).astype(int)
        self._stride = math.ceil(max(info.task.size) / longest_side)
        self._scores = [score.name for score in info.scores if score.reports_mean]
        self._runtime = runtime
        self._kept: list[Arrays] = []

    def update(self, batch: Batch, prediction: Prediction) -> None:
        positions = batch.start + np.arange(len(batch.images))
        entropy = prediction.entropy.cpu().numpy() if self._extreme_count else None
        chosen = self._choose(positions, entropy)
        if not len(chosen):
            return
        tensors = {
            "images": batch.images,
            "labels": batch.labels.short(),
            "predicted": prediction.labels.short(),
            "confidence": prediction.confidence,
            **{name: prediction.scores[name] for name in self._scores},
        }
        arrays = {"positions": positions[chosen]}
        for name, tensor in tensors.items():
            if tensor.ndim > 1:
                tensor = tensor[..., :: self._stride, :: self._stride]
            arrays[name] = tensor[chosen].cpu().numpy()
        self._kept = [self._merge([*self._kept, arrays])]

    def finish(self) -> None:
        self.arrays = self._merge(self._runtime.gather_lists(self._kept))
        self.arrays["fixed"] = np.isin(self.arrays["positions"], self._fixed)

    def _choose(self, positions: np.ndarray, entropy: np.ndarray | None) -> np.ndarray:
        """Indices into `positions`, in the order of the set."""
        chosen = np.isin(positions, self._fixed)
        if self._extreme_count and entropy is not None:
            by_entropy = entropy.argsort(kind="stable")
            chosen[by_entropy[: self._extreme_count]] = True
            chosen[by_entropy[-self._extreme_count :]] = True
        indices = np.flatnonzero(chosen)
        return indices[positions[indices].argsort()]

    def _merge(self, parts: list[Arrays]) -> Arrays:
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        chosen = self._choose(joined["positions"], joined["entropy"])
        return {name: values[chosen] for name, values in joined.items()}

"""The few images that pictures show. The fixed ones are the same for every method."""

import math

import numpy as np
import torch
from torch import Tensor

from uqrun.evaluation.loop import Batch
from uqrun.prediction import Prediction
from uqrun.runtime.device import Runtime

Arrays = dict[str, np.ndarray]


class Examples:
    """Evenly spaced images and, for classification, the most and the least certain ones."""

    def __init__(self, images: int, segmentation: bool) -> None:
        self.extremes = 0 if segmentation else 8
        self.fixed = np.unique(np.linspace(0, images - 1, 3 if segmentation else 6).astype(int))
        self.parts: list[Arrays] = []

    def add(self, batch: Batch, prediction: Prediction) -> None:
        scores = prediction.scores
        if not len(chosen := self._choose(batch.positions.cpu().numpy(), scores["entropy"])):
            return
        values = {"positions": batch.positions, "images": batch.images, "labels": batch.labels.short()}
        values |= {"predicted": prediction.labels.short(), "confidence": prediction.confidence}
        values |= {name: scores[name] for name in ("entropy", "mutual_information", "vacuity") if name in scores}
        step = math.ceil(max(batch.images.shape[-2:]) / (128 if self.extremes else 512))
        thinned = {name: value[..., ::step, ::step] if value.ndim > 1 else value for name, value in values.items()}
        self.parts = [self._merged([*self.parts, {name: v[chosen].cpu().numpy() for name, v in thinned.items()}])]

    def result(self, runtime: Runtime) -> Arrays:
        merged = self._merged([part for rank in runtime.gather(self.parts) for part in rank])
        return merged | {"fixed": np.isin(merged["positions"], self.fixed)}

    def _choose(self, positions: np.ndarray, entropy: Tensor) -> np.ndarray:
        chosen = np.isin(positions, self.fixed)
        if self.extremes:
            order = entropy.argsort(stable=True).cpu().numpy()
            chosen[order[: self.extremes]] = chosen[order[-self.extremes :]] = True
        return np.flatnonzero(chosen)[np.argsort(positions[chosen])]

    def _merged(self, parts: list[Arrays]) -> Arrays:
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        chosen = self._choose(joined["positions"], torch.from_numpy(joined["entropy"]))
        return {name: values[chosen] for name, values in joined.items()}

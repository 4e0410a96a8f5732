"""The sink that keeps the few images which pictures show."""

import math

import numpy as np
from torch import Tensor

from uqrun.core.pieces import Canvas, Piece, Size
from uqrun.core.prediction import Prediction
from uqrun.data.image_set import ImageSet
from uqrun.data.images import displayable
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Sink
from uqrun.metrics.base import SetInfo
from uqrun.runtime.device import Runtime
from uqrun.storage.run_folder import SHOWN_SCORE

Arrays = dict[str, np.ndarray]  # each has a first axis over images


class Examples(Sink):
    """Evenly spaced images, alike for all methods, and a classifier's most and least certain."""

    def __init__(
        self, images: ImageSet, info: SetInfo, shown: list[str], runtime: Runtime, size: Size
    ) -> None:
        """All are shown in the shape of `size`, and with a map of each score in `shown`."""
        segmentation = info.task.segmentation
        fixed_count = 3 if segmentation else 6
        longest_side = 512 if segmentation else 128
        self._extreme_count = 0 if segmentation else 8
        among = np.arange(len(images))
        if segmentation and images.unknown_count:
            among = np.flatnonzero(images.unknown_counts)
        self._fixed = np.take(among, np.linspace(0, len(among) - 1, fixed_count).astype(int))
        self._maps = shown
        self._stride = math.ceil(max(size) / longest_side)
        self._shown = (math.ceil(size[0] / self._stride), math.ceil(size[1] / self._stride))
        self._scores = [score.name for score in info.scores if score.reports_mean]
        self._runtime = runtime
        self._kept: list[Arrays] = []

    def update(self, batch: Batch, prediction: Prediction) -> None:
        positions = np.arange(batch.positions.start, batch.positions.stop)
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
            **{SHOWN_SCORE + name: prediction.scores[name] for name in self._maps},
        }
        if batch.piece:
            arrays = self._put_together(batch.piece, tensors)
        else:
            arrays = {
                name: self._reduced(tensor)[chosen].cpu().numpy()
                for name, tensor in tensors.items()
            }
        if batch.ends_an_image:
            arrays |= {"images": displayable(arrays["images"]), "positions": positions[chosen]}
            self._kept = [self._merge([*self._kept, arrays])]

    def _reduced(self, tensor: Tensor) -> Tensor:
        return tensor[..., :: self._stride, :: self._stride] if tensor.ndim > 1 else tensor

    def _put_together(self, piece: Piece, tensors: dict[str, Tensor]) -> Arrays:
        if piece.is_first:
            self._canvas = Canvas(piece.size, self._shown)
        self._canvas.add(piece, {name: tensor.cpu().numpy() for name, tensor in tensors.items()})
        return {name: values[None] for name, values in self._canvas.maps.items()}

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

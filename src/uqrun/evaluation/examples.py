"""The sink that keeps the few images which pictures show."""

import math

import numpy as np
import torch
from torch import Tensor

from uqrun.core.pieces import Canvas, Piece, Size
from uqrun.core.prediction import Prediction
from uqrun.core.task import is_known
from uqrun.data.image_set import ImageSet
from uqrun.data.images import displayable
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.by_image import ByImage
from uqrun.evaluation.loop import Sink
from uqrun.metrics.base import SetInfo
from uqrun.runtime.device import Runtime
from uqrun.storage.run_folder import SHOWN_SCORE

Arrays = dict[str, np.ndarray]  # each has a first axis over images


class Examples(Sink):
    """Evenly spaced images, alike for all methods, and the worst.

    Of a classifier, it keeps the most and the least certain too. It must come after `by_image`.
    """

    def __init__(
        self,
        images: ImageSet,
        info: SetInfo,
        shown: list[str],
        by_image: ByImage,
        runtime: Runtime,
        size: Size,
    ) -> None:
        """All are shown in the shape of `size`, and with a map of each score in `shown`."""
        self._segmentation = info.task.segmentation
        fixed_count = 3 if self._segmentation else 6
        longest_side = 512 if self._segmentation else 128
        self._extreme_count = 0 if info.is_shifted else 3 if self._segmentation else 8
        among = np.arange(len(images))
        if self._segmentation and images.unknown_count:
            among = np.flatnonzero(images.unknown_counts)
        self._fixed = np.take(among, np.linspace(0, len(among) - 1, fixed_count).astype(int))
        self._stride = math.ceil(max(size) / longest_side)
        self._shown = (math.ceil(size[0] / self._stride), math.ceil(size[1] / self._stride))
        self._scores = {score.name: score.name for score in info.scores if score.reports_mean}
        self._scores |= {SHOWN_SCORE + name: name for name in shown}
        self._by_image = by_image
        self._runtime = runtime
        self._kept: list[Arrays] = []

    def update(self, batch: Batch, prediction: Prediction) -> None:
        positions = np.arange(batch.positions.start, batch.positions.stop)
        if not (self._extreme_count or np.isin(positions, self._fixed).any()):
            return
        tensors = {
            "images": batch.images,
            "labels": batch.labels.short(),
            "predicted": prediction.labels.short(),
            "confidence": prediction.confidence,
            **{key: prediction.scores[name] for key, name in self._scores.items()},
        }
        if batch.piece:
            arrays = self._put_together(batch.piece, tensors)
        if not batch.ends_an_image:
            return
        keys = {"positions": positions, **self._sort_keys()}
        chosen = self._choose(keys)
        if not batch.piece:
            arrays = {
                name: self._reduced(tensor)[chosen].cpu().numpy()
                for name, tensor in tensors.items()
            }
        if len(chosen):
            arrays |= {name: values[chosen] for name, values in keys.items()}
            arrays["images"] = displayable(arrays["images"])
            self._kept = [self._merge([*self._kept, arrays])]

    def _sort_keys(self) -> Arrays:
        """`failure` is 1 less a mask's Dice, or the confidence of a wrong label. Else it is 0."""
        latest = self._by_image.latest
        if self._segmentation:
            return {"failure": (1 - latest["dice"]).nan_to_num().cpu().numpy()}
        is_wrong = is_known(latest["label"]) & (latest["label"] != latest["prediction"])
        keys = torch.stack([latest["confidence"] * is_wrong, latest["entropy"]])
        return dict(zip(("failure", "entropy"), keys.cpu().numpy()))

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

    def _choose(self, arrays: Arrays) -> np.ndarray:
        """Indices into the arrays, in the order of the set."""
        positions = arrays["positions"]
        chosen = np.isin(positions, self._fixed)
        count = self._extreme_count
        worst = np.lexsort((positions, -arrays["failure"]))[:count]
        chosen[worst] |= arrays["failure"][worst] > 0
        if count and not self._segmentation:
            by_entropy = np.lexsort((positions, arrays["entropy"]))
            chosen[by_entropy[:count]] = True
            chosen[by_entropy[-count:]] = True
        indices = np.flatnonzero(chosen)
        return indices[positions[indices].argsort()]

    def _merge(self, parts: list[Arrays]) -> Arrays:
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        chosen = self._choose(joined)
        return {name: values[chosen] for name, values in joined.items()}

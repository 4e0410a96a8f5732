"""The sink that keeps the few images which pictures show."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqrun.core.geometry import uploaded
from uqrun.core.pieces import Canvas, Size
from uqrun.core.prediction import Prediction
from uqrun.core.task import is_known
from uqrun.data.image_set import ImageSet
from uqrun.data.images import displayable
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.by_image import ByImage
from uqrun.evaluation.loop import Sink
from uqrun.metrics.base import SetInfo
from uqrun.models.weights import on_cpu
from uqrun.runtime.device import Runtime
from uqrun.storage.run_folder import SHOWN_SCORE

Tensors = dict[str, Tensor]  # each has a first axis over images


class Ranking(NamedTuple):
    key: str
    sign: int  # -1 puts the highest first

    def first(self, count: int, tensors: Tensors) -> Tensors:
        order = (self.sign * tensors[self.key]).argsort(stable=True)[:count]
        return {name: tensor.index_select(0, order) for name, tensor in tensors.items()}


WORST = Ranking("failure", -1)
MOST_CERTAIN = Ranking("entropy", 1)
LEAST_CERTAIN = Ranking("entropy", -1)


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
        self._extreme_count = 3 if self._segmentation else 8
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
        self._at_fixed: list[Tensors] = []
        self._extremes: dict[Ranking, Tensors] = {}
        if not info.is_shifted:
            rankings = [WORST] if self._segmentation else [WORST, MOST_CERTAIN, LEAST_CERTAIN]
            self._extremes = {ranking: {} for ranking in rankings}

    def update(self, batch: Batch, prediction: Prediction) -> None:
        """All stays on the device till the end, so that the host never waits."""
        positions = batch.positions
        fixed_rows = np.flatnonzero(np.isin(range(positions.start, positions.stop), self._fixed))
        if not (self._extremes or len(fixed_rows)):
            return
        tensors = self._as_shown(batch, prediction)
        if not batch.ends_an_image:
            return
        tensors |= self._sort_keys(batch)
        for row in fixed_rows.tolist():
            self._at_fixed.append({name: one[row, None].clone() for name, one in tensors.items()})
        for ranking, earlier in self._extremes.items():
            best = ranking.first(self._extreme_count, tensors)
            both = {name: torch.cat([earlier[name], best[name]]) for name in earlier}
            self._extremes[ranking] = ranking.first(self._extreme_count, both or best)

    def _as_shown(self, batch: Batch, prediction: Prediction) -> Tensors:
        tensors = {
            "images": batch.images,
            "labels": batch.labels.short(),
            "predicted": prediction.labels.short(),
            "confidence": prediction.confidence,
            **{key: prediction.scores[name] for key, name in self._scores.items()},
        }
        if not batch.piece:
            return {name: self._reduced(tensor) for name, tensor in tensors.items()}
        if batch.piece.is_first:
            self._canvas = _CanvasOnDevice(batch.piece.size, self._shown)
        self._canvas.add(batch.piece, tensors)
        return {name: values[None] for name, values in self._canvas.maps.items()}

    def _reduced(self, tensor: Tensor) -> Tensor:
        return tensor[..., :: self._stride, :: self._stride] if tensor.ndim > 1 else tensor

    def _sort_keys(self, batch: Batch) -> Tensors:
        """`failure` is 1 less a mask's Dice, or the confidence of a wrong label. Else it is 0."""
        latest = self._by_image.latest
        span = batch.positions
        keys = {"positions": torch.arange(span.start, span.stop, device=batch.images.device)}
        if self._segmentation:
            return keys | {"failure": (1 - latest["dice"]).nan_to_num()}
        is_wrong = is_known(latest["label"]) & (latest["label"] != latest["prediction"])
        return keys | {"failure": latest["confidence"] * is_wrong}

    def finish(self) -> None:
        own = [on_cpu(part) for part in (*self._at_fixed, *self._extremes.values()) if part]
        parts = self._runtime.gather_lists(own)
        joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        _, each_once = np.unique(joined["positions"].numpy(), return_index=True)
        kept = {name: values[each_once.tolist()] for name, values in joined.items()}
        chosen = np.isin(kept["positions"].numpy(), [*self._fixed, *self._extremes_among(kept)])
        self.arrays = {name: values.numpy()[chosen] for name, values in kept.items()}
        self.arrays["images"] = displayable(self.arrays["images"])
        self.arrays["fixed"] = np.isin(self.arrays["positions"], self._fixed)

    def _extremes_among(self, kept: Tensors) -> Iterator[int]:
        """The positions of those that lead among what all ranks kept."""
        for ranking in self._extremes:
            first = ranking.first(self._extreme_count, kept)
            positions = first["positions"]
            if ranking is WORST:  # an image that did not fail is not among them
                positions = positions[first["failure"] > 0]
            yield from positions.tolist()


class _CanvasOnDevice(Canvas):
    def _zeros(self, shape: tuple[int, ...], like: Tensor) -> Tensor:
        return like.new_zeros(shape)

    def _take(self, values: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        in_rows = values.index_select(-2, uploaded(rows, values.device))
        return in_rows.index_select(-1, uploaded(columns, values.device))

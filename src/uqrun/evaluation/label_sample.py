"""A uniform sample of a set's known images or pixels, taken without making the host wait."""

import math

import torch
from torch import Tensor

from uqrun.core.geometry import normalise
from uqrun.core.noise import ImageNoise
from uqrun.core.task import is_known
from uqrun.data.image_set import ImageSet
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Evaluator
from uqrun.models.weights import on_cpu

Columns = dict[str, Tensor]

SPARE_DEVIATIONS = 7  # of a batch's count, for which a card keeps room


class LabelSample:
    """About `size` of them, or all if there are fewer. Which are taken follows from each image."""

    def __init__(self, images: ImageSet, size: float, purpose: str, evaluator: Evaluator) -> None:
        self._images = images
        self._share = min(1, size / images.class_counts.sum())
        self._purpose = purpose
        self._evaluator = evaluator
        self._parts: list[tuple[int, Columns]] = []

    def add(self, batch: Batch, columns: Columns) -> None:
        """Each column is [B, *S], with perhaps a further last axis."""
        kept = is_known(batch.labels)
        if self._share < 1:
            x = normalise(batch.images, self._images.task)
            noise = ImageNoise.of_inputs(x, self._evaluator.seed)
            kept &= noise.uniform(kept.shape, self._purpose) < self._share

        room = int(kept.sum()) if kept.is_cpu else self._ample_room(batch)
        ranks = torch.arange(1, room + 1, device=kept.device)
        places = torch.searchsorted(kept.flatten().cumsum(dim=0), ranks)
        is_filled = places < kept.numel()
        places *= is_filled
        per_image = kept[0].numel()
        rows = places // per_image
        within = places % per_image

        def taken(values: Tensor) -> Tensor:
            by_image = values.reshape(len(kept), per_image, *values.shape[kept.ndim :])
            return by_image[rows, within]

        part = {name: taken(values) for name, values in columns.items()}
        positions = torch.full_like(rows, batch.start) if batch.piece else batch.start + rows
        self._parts.append((batch.start, part | {"position": positions, "is_filled": is_filled}))

    def joined(self) -> Columns:
        """Every rank's, in order and on the CPU, with the `position` of each one's image."""
        own = [(start, on_cpu(part)) for start, part in self._parts]
        in_order = sorted(self._evaluator.runtime.gather_lists(own), key=lambda pair: pair[0])
        parts = [part for _, part in in_order]
        columns = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        is_filled = columns.pop("is_filled")
        return {name: values[is_filled] for name, values in columns.items()}

    def _ample_room(self, batch: Batch) -> int:
        known = min(batch.labels.numel(), self._images.known_counts[batch.positions].sum())
        expected = self._share * known
        return int(min(known, expected + SPARE_DEVIATIONS * (math.sqrt(expected) + 1)))

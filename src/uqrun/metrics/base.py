"""The seam between a family of metrics and the rest of uqrun."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from uqrun.core.pieces import Piece
from uqrun.core.prediction import Prediction
from uqrun.core.task import OOD, UNCLASSED, Task, is_known
from uqrun.metrics.resampling import BLOCKS, Resampling
from uqrun.scores.base import Score

Bounds = tuple[float, float]

UNBOUNDED = (-math.inf, math.inf)
NOT_NEGATIVE = (0, math.inf)
FRACTION = (0, 1)
ECE_BINS = 15
GROUPS_FOR_AN_INTERVAL = 10
# Where sums keep known and unknown labels apart, their places on that axis.
KNOWN = 0
UNKNOWN = 1


@dataclass(kw_only=True)
class SetInfo:
    """What is known of a set before it is scored. Of a stream, `images` is known only after."""

    task: Task
    images: int
    fingerprint: str
    scores: Sequence[Score]
    groups: np.ndarray | None = None  # the number of each image's
    notes: Sequence[str] = ()  # what a reader of its figures must be told
    has_unknown_labels: bool = False
    lends_negatives: bool = False  # to a set that has only unknown labels
    has_conformal_sets: bool = False
    has_decisions: bool = False
    is_shifted: bool = False  # then its classes get no intervals
    is_val: bool = False  # of which only a few metrics are kept
    entropy_on_val: float | None = None

    @property
    def group_count(self) -> int | None:
        return None if self.groups is None else int(self.groups.max()) + 1

    @property
    def has_too_few_groups(self) -> bool:
        return self.group_count is not None and self.group_count < GROUPS_FOR_AN_INTERVAL

    @property
    def units(self) -> np.ndarray:
        """For each image, the number of what it is resampled with: its group, or itself."""
        if self.groups is None or self.has_too_few_groups:
            return np.arange(self.images)
        return self.groups

    def resampling(self, *, bootstrap: bool) -> Resampling:
        return Resampling(int(self.units.max()) + 1, self.fingerprint, bootstrap)


@dataclass
class Outcomes:
    """A batch's predictions beside their labels. The properties are [B, *S], like `labels`.

    A label is known (a class), unknown (of no class that was trained on), unclassed or ignored.
    """

    prediction: Prediction
    labels: Tensor
    image_blocks: Tensor  # [B]
    piece: Piece | None = None  # with one, the batch holds only windows of a single image
    known_in_image: float = 0  # with a piece, the count over all of that image
    near_boundary: Tensor | None = None  # where a piece's own labels cannot tell

    @cached_property
    def block(self) -> Tensor:
        spatial_axes = self.labels.ndim - 1
        return self.image_blocks.view(-1, *[1] * spatial_axes)

    @cached_property
    def known(self) -> Tensor:
        return is_known(self.labels)

    @cached_property
    def unknown(self) -> Tensor:
        return self.labels == OOD

    @cached_property
    def ordinary(self) -> Tensor:
        """The negatives of detection."""
        return self.known | (self.labels == UNCLASSED)

    @cached_property
    def in_detection(self) -> Tensor:
        """1 for a positive or a negative, and 0 for an ignored label."""
        return (self.ordinary | self.unknown).double()

    @cached_property
    def weight(self) -> Tensor:
        """1 for a known label and 0 for any other. Indexing by a mask would make the host wait."""
        return self.known.double()

    @cached_property
    def true_class(self) -> Tensor:
        return self.labels.clamp(min=0)

    @cached_property
    def wrong(self) -> Tensor:
        return self.prediction.labels != self.labels

    @cached_property
    def known_confidence(self) -> Tensor:
        return self.prediction.confidence * self.weight

    @cached_property
    def confidence_bin(self) -> Tensor:
        return (self.known_confidence * ECE_BINS).nan_to_num_().long().clamp_(0, ECE_BINS - 1)

    def add_by_image(self, per_block: Tensor, values: Tensor) -> None:
        """Add each image's total of `values` [B, ...] to its block of `per_block` [BLOCKS]."""
        per_block.index_add_(0, self.image_blocks, image_totals(values))


class Accumulator(nn.Module):
    """Sums whose size does not depend on the set, and the formulas that read metrics from them.

    The sums are float64 buffers, made by `per_block` or `sums`. They are added up over the ranks
    and brought to the CPU before anything reads them.
    """

    # The metrics that every set's results list, with a null where they are undefined.
    always_listed: ClassVar[tuple[str, ...]] = ()
    why_undefined: ClassVar[dict[str, str]] = {}
    value_range: ClassVar[Bounds] = UNBOUNDED
    needs_known_labels = True

    def __init__(self, info: SetInfo) -> None:
        super().__init__()
        self.info = info

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return True

    def update(self, outcomes: Outcomes) -> None:
        """It runs on the device, and must not read a value back."""
        raise NotImplementedError

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        """Each metric's values [R], one for each resample, and NaN where it is undefined.

        Dots in a name nest it in metrics.json.
        """
        raise NotImplementedError

    def by_class(self, resampling: Resampling) -> dict[str, Tensor]:
        """Metrics that each class has, as [R, C]."""
        return {}

    def bounds(self, name: str) -> Bounds:
        """The range to which a metric's interval is cut."""
        return self.value_range

    def curves(self) -> dict[str, Any]:
        """Small arrays for the plots."""
        return {}


def sums(*shape: int) -> Tensor:
    """Float64, in which counts are exact."""
    return nn.Buffer(torch.zeros(shape, dtype=torch.float64))


def per_block(*shape: int) -> Tensor:
    return sums(BLOCKS, *shape)


def image_totals(values: Tensor) -> Tensor:
    """[B] from [B, ...]"""
    return values.reshape(len(values), -1).sum(dim=1, dtype=torch.float64)


def label_weights(labels: Tensor, known_in_image: float) -> Tensor:
    """[B]: what one known label weighs, if a whole image's weigh 1 together.

    `known_in_image` is 0 unless the labels are only pieces of an image.
    """
    return 1 / image_totals(is_known(labels)).clamp(min=max(1, known_in_image))

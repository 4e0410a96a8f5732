"""Accuracy, and each class's recall, precision, F1 and IoU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from uqrun.core.counting import add_at
from uqrun.metrics.base import (
    FRACTION,
    Accumulator,
    Bounds,
    Outcomes,
    SetInfo,
    per_block,
    sums,
)
from uqrun.metrics.proportions import proportion_intervals
from uqrun.metrics.resampling import Resampling

CONFUSION_CLASSES = 30  # beyond this a confusion matrix cannot be read
MEANS_OVER_CLASSES = {"mean_accuracy": "accuracy", "miou": "iou", "f1": "f1"}


@dataclass(frozen=True)
class ByClass:
    """Each has a last axis over the classes."""

    right: Tensor
    labelled: Tensor
    predicted: Tensor

    @property
    def union(self) -> Tensor:
        return self.labelled + self.predicted - self.right

    @property
    def iou(self) -> Tensor:
        return self.right / self.union

    @property
    def dice(self) -> Tensor:
        return 2 * self.right / (self.labelled + self.predicted)


class Accuracy(Accumulator):
    value_range = FRACTION
    always_listed = ("accuracy", *MEANS_OVER_CLASSES)

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        classes = len(info.task.classes)
        self.right_and_wrong = per_block(classes, 2)
        self.predicted = per_block(classes)
        self.confusion = sums(classes, classes) if classes <= CONFUSION_CLASSES else None

    def update(self, outcomes: Outcomes) -> None:
        true_class = outcomes.true_class
        predicted_class = outcomes.prediction.labels
        add_at(self.right_and_wrong, (outcomes.block, true_class, outcomes.wrong), outcomes.weight)
        add_at(self.predicted, (outcomes.block, predicted_class), outcomes.weight)
        if self.confusion is not None:
            add_at(self.confusion, (true_class, predicted_class), outcomes.weight)

    def counts(self, resampling: Resampling | None = None) -> ByClass:
        """For each resample or, without any, for each block."""
        right, wrong = self.right_and_wrong.unbind(dim=2)
        by_block = (right, right + wrong, self.predicted)
        return ByClass(*map(resampling.total, by_block)) if resampling else ByClass(*by_block)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        counts = self.counts(resampling)
        by_class = _by_class(counts)
        means = {name: by_class[of].nanmean(dim=1) for name, of in MEANS_OVER_CLASSES.items()}
        return {"accuracy": counts.right.sum(dim=1) / counts.labelled.sum(dim=1), **means}

    def by_class(self, resampling: Resampling) -> dict[str, Tensor]:
        return _by_class(self.counts(resampling))

    def least_intervals(self) -> dict[str, Bounds]:
        """Resamples alone would give too narrow ones, most of all near 100%."""
        counts = self.counts()
        right, labelled = (one.sum(dim=1, keepdim=True) for one in (counts.right, counts.labelled))
        ((low, high),) = proportion_intervals(right, labelled, self.info).tolist()
        # The errors of the classes' recalls add in squares (Zou and Donner, 2008).
        recall = self.by_class(self.info.resampling(bootstrap=False))["accuracy"][0].numpy()
        occurs = np.isfinite(recall)
        bounds = proportion_intervals(counts.right, counts.labelled, self.info)
        arms = (bounds - recall[:, None])[occurs]
        below, above = (np.linalg.norm(arms, axis=0) / len(arms)).tolist()
        mean = float(recall[occurs].mean())
        return {"accuracy": (low, high), "mean_accuracy": (mean - below, mean + above)}

    def least_intervals_by_class(self) -> dict[str, np.ndarray]:
        counts = self.counts()
        iou = proportion_intervals(counts.right, counts.union, self.info)
        return {
            "accuracy": proportion_intervals(counts.right, counts.labelled, self.info),
            "precision": proportion_intervals(counts.right, counts.predicted, self.info),
            "iou": iou,
            "f1": 2 * iou / (1 + iou),
        }

    def curves(self) -> dict[str, Any]:
        if self.confusion is None:
            return {}
        labelled = self.confusion.sum(dim=1, keepdim=True)
        return {"confusion": self.confusion / labelled.clamp(min=1)}


def _by_class(counts: ByClass) -> dict[str, Tensor]:
    return {
        "accuracy": counts.right / counts.labelled,
        "iou": counts.iou,
        "precision": counts.right / counts.predicted,
        "f1": counts.dice,
    }

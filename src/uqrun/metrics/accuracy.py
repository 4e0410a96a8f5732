"""Accuracy, and each class's recall and IoU."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from uqrun.metrics.base import FRACTION, Accumulator, Outcomes, SetInfo, add_at, per_block, sums
from uqrun.metrics.resampling import Resampling

CONFUSION_CLASSES = 30  # beyond this a confusion matrix cannot be read


@dataclass(frozen=True)
class ByClass:
    """Each is [R, C]."""

    right: Tensor
    labelled: Tensor
    predicted: Tensor

    @property
    def recall(self) -> Tensor:
        return self.right / self.labelled

    @property
    def iou(self) -> Tensor:
        return self.right / (self.labelled + self.predicted - self.right)


class Accuracy(Accumulator):
    value_range = FRACTION
    always_listed = ("accuracy", "mean_accuracy", "miou")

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

    def by_class(self, resampling: Resampling) -> ByClass:
        right, wrong = resampling.total(self.right_and_wrong).unbind(dim=2)
        return ByClass(right, labelled=right + wrong, predicted=resampling.total(self.predicted))

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        by_class = self.by_class(resampling)
        return {
            "accuracy": by_class.right.sum(dim=1) / by_class.labelled.sum(dim=1),
            "mean_accuracy": by_class.recall.nanmean(dim=1),
            "miou": by_class.iou.nanmean(dim=1),
        }

    def curves(self) -> dict[str, Any]:
        if self.confusion is None:
            return {}
        labelled = self.confusion.sum(dim=1, keepdim=True)
        return {"confusion": self.confusion / labelled.clamp(min=1)}

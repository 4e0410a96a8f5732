"""Detection as a mean over the images that have both kinds of pixel, as MUAD's challenge has it."""

import torch
from torch import Tensor

from uqrun.metrics.base import FRACTION, Accumulator, Outcomes, SetInfo, per_block
from uqrun.metrics.detection import detection_metrics
from uqrun.metrics.resampling import Resampling

METRICS = ("auroc", "aupr", "fpr95")


class DetectionByImage(Accumulator):
    value_range = FRACTION
    needs_known_labels = False

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.images = per_block()
        self.totals = per_block(len(info.scores), len(METRICS))

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return info.task.segmentation and info.has_unknown_labels

    def update(self, outcomes: Outcomes) -> None:
        positives = outcomes.unknown.flatten(start_dim=1).double()
        negatives = outcomes.in_detection.flatten(start_dim=1) - positives
        outcomes.add_by_image(self.images, positives.any(dim=1) & negatives.any(dim=1))
        for number, score in enumerate(self.info.scores):
            ranks = _ranks(score.sort_key(outcomes.prediction).flatten(start_dim=1))
            known = torch.zeros_like(negatives).scatter_add_(1, ranks, negatives)
            unknown = torch.zeros_like(positives).scatter_add_(1, ranks, positives)
            values = detection_metrics(known, unknown)
            for place, metric in enumerate(METRICS):
                outcomes.add_by_image(self.totals[:, number, place], values[metric].nan_to_num())

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        if not self.images.any():
            return {}
        images = resampling.total(self.images)
        totals = resampling.total(self.totals)
        return {
            f"detection.{score.name}.per_image.{metric}": totals[:, number, place] / images
            for number, score in enumerate(self.info.scores)
            for place, metric in enumerate(METRICS)
        }


def _ranks(values: Tensor) -> Tensor:
    """Within each row, from 0. Equal values share one."""
    ordered, order = values.sort(dim=1)
    rises = ordered.diff(dim=1, prepend=ordered[:, :1]) > 0
    return torch.empty_like(order).scatter_(1, order, rises.cumsum(dim=1))

"""Detection as a mean over the images that have both kinds of pixel, as MUAD's challenge has it."""

import torch
from torch import Tensor

from uqrun.metrics.base import FRACTION, Accumulator, Outcomes, SetInfo, per_block
from uqrun.metrics.detection import detection_metrics
from uqrun.metrics.histogram import FINE_BINS, bins_of
from uqrun.metrics.resampling import Resampling

METRICS = ("auroc", "aupr", "fpr95")


class DetectionByImage(Accumulator):
    value_range = FRACTION
    needs_known_labels = False

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.images = per_block(len(info.scores))
        self.totals = per_block(len(info.scores), len(METRICS))
        self._unfinished: dict[int, Tensor] = {}  # by score, for an image that comes in pieces

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return info.task.segmentation and info.has_unknown_labels

    def update(self, outcomes: Outcomes) -> None:
        piece = outcomes.piece
        is_whole = piece is None or piece.is_whole
        if is_whole and outcomes.labels.is_cpu and not outcomes.unknown.any():
            return  # on a GPU, looking would cost more than it saves
        positives = outcomes.unknown.flatten(start_dim=1).double()
        negatives = outcomes.in_detection.flatten(start_dim=1) - positives
        for number, score in enumerate(self.info.scores):
            if piece is None or piece.is_whole:
                ranks = _ranks(score.sort_key(outcomes.prediction).flatten(start_dim=1))
                known = torch.zeros_like(negatives).scatter_add_(1, ranks, negatives)
                unknown = torch.zeros_like(positives).scatter_add_(1, ranks, positives)
                self._add_images(number, known, unknown, outcomes.image_blocks)
                continue
            if piece.is_first:
                self._unfinished[number] = positives.new_zeros(2, 1, FINE_BINS)
            bins = bins_of(score, outcomes.prediction).fine.view(1, -1)
            known, unknown = self._unfinished[number]
            known.scatter_add_(1, bins, negatives.view(1, -1))
            unknown.scatter_add_(1, bins, positives.view(1, -1))
            if piece.is_last:
                self._add_images(number, known, unknown, outcomes.image_blocks[:1])

    def _add_images(self, score: int, known: Tensor, unknown: Tensor, blocks: Tensor) -> None:
        """From each image's histograms."""
        by_metric = detection_metrics(known, unknown)
        values = torch.stack([by_metric[metric] for metric in METRICS], dim=1)
        self.images[:, score].index_add_(0, blocks, values[:, 0].isfinite().double())
        self.totals[:, score].index_add_(0, blocks, values.nan_to_num())

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        if not self.images.any():
            return {}
        images = resampling.total(self.images)
        totals = resampling.total(self.totals)
        if self.images[:, 0].count_nonzero() < 2:
            totals[1:] = torch.nan  # one block has no spread to give an interval
        return {
            f"detection.{score.name}.per_image.{metric}": totals[:, number, place]
            / images[:, number]
            for number, score in enumerate(self.info.scores)
            for place, metric in enumerate(METRICS)
        }


def _ranks(values: Tensor) -> Tensor:
    """Within each row, from 0. Equal values share one."""
    ordered, order = values.sort(dim=1)
    rises = ordered.diff(dim=1, prepend=ordered[:, :1]) > 0
    return torch.empty_like(order).scatter_(1, order, rises.cumsum(dim=1))

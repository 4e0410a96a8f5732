"""Each class against the rest, by its own probability: AUROC, AUPR and ECE (Kull et al., 2019)."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from uqrun.core.counting import add_at
from uqrun.core.prediction import along_classes, at_label
from uqrun.metrics.base import ECE_BINS, FRACTION, Accumulator, Outcomes, SetInfo, per_block
from uqrun.metrics.detection import detection_metrics
from uqrun.metrics.resampling import Resampling

MOST_RANKED_CLASSES = 200
MOST_BINS = 4096
FEWEST_BINS = 1024
BINS_OF_ALL_CLASSES = 2**16  # which keeps the tables at 70 MB, until the fewest bins pass that
RESAMPLED_BINS = 128
# Bins are even in log(-log p), which crowds at neither end. Float32 tells no more than this.
LOG_RANGE = (-17.0, 5.0)
CLASSES_AT_ONCE = 200  # so that their replicates fit in memory


class ClassCalibration(Accumulator):
    value_range = FRACTION
    always_listed = ("classwise_ece",)

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.count = per_block()
        self.gaps = per_block(len(info.task.classes), ECE_BINS)  # probabilities less occurrences

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return not info.is_val

    def update(self, outcomes: Outcomes) -> None:
        probs = outcomes.prediction.log_probs.exp()
        bins = (probs * ECE_BINS).nan_to_num_().long().clamp_(0, ECE_BINS - 1)
        weights = probs * outcomes.weight.unsqueeze(1)
        _add_for_each_class(self.gaps, outcomes, bins, weights)
        at_truth = (outcomes.block, outcomes.true_class, at_label(bins, outcomes.labels))
        add_at(self.gaps, at_truth, -outcomes.weight)
        outcomes.add_by_image(self.count, outcomes.known)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        total = sum(part.sum(dim=1) for part in self._errors(resampling))
        return {"classwise_ece": torch.as_tensor(total) / len(self.info.task.classes)}

    def by_class(self, resampling: Resampling) -> dict[str, Tensor]:
        return {"ece": torch.cat(list(self._errors(resampling)), dim=1)}

    def _errors(self, resampling: Resampling) -> Iterator[Tensor]:
        """[R, some classes] at a time."""
        count = resampling.total(self.count).unsqueeze(1)
        for gaps in self.gaps.split(CLASSES_AT_ONCE, dim=1):
            yield resampling.total(gaps).abs().sum(dim=2) / count


class ClassRanking(Accumulator):
    value_range = FRACTION

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        classes = len(info.task.classes)
        affordable = 2 ** int(math.log2(BINS_OF_ALL_CLASSES / classes))
        self.bins = min(MOST_BINS, max(FEWEST_BINS, affordable))
        self.all = per_block(classes, self.bins)
        self.positives = per_block(classes, self.bins)

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return len(info.task.classes) <= MOST_RANKED_CLASSES and not info.is_val

    def update(self, outcomes: Outcomes) -> None:
        low, high = LOG_RANGE
        keys = outcomes.prediction.log_probs.neg().log_().nan_to_num_(nan=low)
        bins = keys.sub_(high).mul_(self.bins / (low - high)).clamp_(0, self.bins - 1).long()
        at_truth = (outcomes.block, outcomes.true_class, at_label(bins, outcomes.labels))
        add_at(self.positives, at_truth, outcomes.weight)
        _add_for_each_class(self.all, outcomes, bins, outcomes.weight.unsqueeze(1).expand_as(bins))

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        return {}

    def by_class(self, resampling: Resampling) -> dict[str, Tensor]:
        by_class = []
        merged = self.bins // RESAMPLED_BINS if resampling.bootstrap else 1
        for pair in zip(self.all.unbind(dim=1), self.positives.unbind(dim=1)):
            tables = (table.unflatten(1, (-1, merged)).sum(dim=2) for table in pair)
            everything, positives = map(resampling.total, tables)
            by_class.append(detection_metrics(everything - positives, positives))
        return {name: torch.stack([one[name] for one in by_class], 1) for name in ("auroc", "aupr")}


def _add_for_each_class(table: Tensor, outcomes: Outcomes, bins: Tensor, weights: Tensor) -> None:
    """To `table` [BLOCKS, C, bins], from [B, C, *S]."""
    _, classes, width = table.shape
    own_class = along_classes(torch.arange(classes, device=bins.device), like=bins)
    first_bins = (outcomes.block.unsqueeze(1) * classes + own_class) * width
    add_at(table.view(-1), (first_bins + bins,), weights)

"""How well each score tells unknown images or pixels, the positives, from known ones."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqrun.metrics.base import FRACTION, KNOWN, UNKNOWN, Accumulator, Outcomes, SetInfo
from uqrun.metrics.histogram import Histogram, bins_of, cumulative_from_zero, upper_edge
from uqrun.metrics.ranking_formulas import ROUNDING
from uqrun.metrics.resampling import Resampling

ROC_POINTS = 101
ENTROPY_BARS = 20


class Detection(Accumulator):
    value_range = FRACTION
    needs_known_labels = False

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.histograms = {score.name: Histogram(2) for score in info.scores}
        self._as_submodules = nn.ModuleList(self.histograms.values())
        self._of_negatives = info  # a set with none takes another's

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return info.has_unknown_labels or info.lends_negatives

    def update(self, outcomes: Outcomes) -> None:
        for score in self.info.scores:
            bins = bins_of(score, outcomes.prediction)
            histogram = self.histograms[score.name]
            histogram.add(outcomes.block, bins, outcomes.in_detection, kind=outcomes.unknown)

    def to_lend(self) -> dict[str, np.ndarray]:
        """Each table's negatives, as [2, n]: the bins that hold any, and their counts."""
        lent = {}
        for name, table in self.named_buffers():
            counts = table.view(-1, 2)[:, KNOWN].numpy()
            bins = np.flatnonzero(counts)
            lent[name] = np.stack([bins, counts[bins]])
        return lent

    def borrow(self, lender: SetInfo, lent: dict[str, np.ndarray]) -> None:
        self._of_negatives = lender
        for name, table in self.named_buffers():
            bins, counts = torch.from_numpy(lent[name])
            table.view(-1, 2)[bins.long(), KNOWN] = counts

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        if not self._has_positives():
            return {}
        resampled_negatives = self._of_negatives.resampling(bootstrap=resampling.bootstrap)
        values = {}
        for name, histogram in self.histograms.items():
            bins = histogram.occupied(resampling)
            known = histogram.read(resampled_negatives, bins)[..., KNOWN]
            unknown = histogram.read(resampling, bins)[..., UNKNOWN]
            for metric, value in detection_metrics(known, unknown).items():
                values[f"detection.{name}.{metric}"] = value
        return values

    def curves(self) -> dict[str, Any]:
        """Entropy's ROC curve, and its distribution on either side."""
        if not self._has_positives():
            return {}
        known = self.histograms["entropy"].fine[:, KNOWN]
        unknown = self.histograms["entropy"].fine[:, UNKNOWN]
        (bins,) = (known + unknown).nonzero(as_tuple=True)
        shares = {"known": known[bins] / known.sum(), "unknown": unknown[bins] / unknown.sum()}

        false_rate = cumulative_from_zero(shares["known"].flip(0)).numpy()
        true_rate = cumulative_from_zero(shares["unknown"].flip(0)).numpy()
        # Points are spaced evenly along the curve, which can be steep or flat.
        travelled = false_rate + true_rate
        points = 2 * np.linspace(0, 1, ROC_POINTS)
        roc = [np.interp(points, travelled, rate) for rate in (false_rate, true_rate)]

        share_of_largest = upper_edge(bins).sigmoid()  # undoes the score's sort key
        bars = {}
        for side, share in shares.items():
            bars[side], _ = np.histogram(share_of_largest, ENTROPY_BARS, (0, 1), weights=share)
        return {"roc": roc, "entropy": bars}

    def _has_positives(self) -> bool:
        return bool(self.histograms["entropy"].coarse[..., UNKNOWN].any())


def detection_metrics(known: Tensor, unknown: Tensor) -> dict[str, Tensor]:
    """From histograms [R, bins] in which later bins have higher scores."""
    negatives = known.flip(1)
    positives = unknown.flip(1)
    false_positives = negatives.cumsum(dim=1)
    true_positives = positives.cumsum(dim=1)
    all_negatives = false_positives[:, -1]
    all_positives = true_positives[:, -1]

    ranked_above = true_positives - positives / 2  # a tie counts as half
    precision_sums = positives * true_positives / (true_positives + false_positives).clamp(min=1)
    at_95 = torch.searchsorted(true_positives, 0.95 * all_positives.unsqueeze(1) - ROUNDING)
    values = {
        "auroc": (negatives * ranked_above).sum(dim=1) / all_negatives / all_positives,
        "aupr": precision_sums.sum(dim=1) / all_positives,
        "fpr95": false_positives.gather(1, at_95).squeeze(1) / all_negatives,
    }
    defined = (all_negatives > 0) & (all_positives > 0)
    return {name: torch.where(defined, value, torch.nan) for name, value in values.items()}

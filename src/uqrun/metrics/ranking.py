"""The metrics that need predictions in order of confidence: selective ones, and two more ECEs."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from uqrun.metrics import ranking_formulas as formulas
from uqrun.metrics.base import ECE_BINS, FRACTION, Accumulator, Outcomes, SetInfo
from uqrun.metrics.detection import detection_metrics
from uqrun.metrics.histogram import Histogram, cumulative_from_zero, to_bins
from uqrun.metrics.resampling import Resampling

COVERAGES = np.linspace(0, 1, 101)[1:]  # where the risk curve is drawn


class Ranking(Accumulator):
    value_range = FRACTION
    always_listed = (
        "adaptive_ece",
        "smooth_ece",
        "aurc",
        "augrc",
        "error_auroc",
        "coverage_at_5_risk",
        "risk_at_80_coverage",
    )
    why_undefined: ClassVar = {
        "coverage_at_5_risk": "the risk is above 5% at every coverage",
        "error_auroc": "the predictions are all right or all wrong",
    }

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        # The most confident bins come first.
        self.right_and_wrong = Histogram(2)
        self.confidence = Histogram()

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return not info.is_val

    def update(self, outcomes: Outcomes) -> None:
        bins = to_bins(outcomes.prediction.error_log_odds)
        self.right_and_wrong.add(outcomes.block, bins, outcomes.weight, kind=outcomes.wrong)
        self.confidence.add(outcomes.block, bins, outcomes.known_confidence)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        bins = self.right_and_wrong.occupied(resampling)
        right, wrong = self.right_and_wrong.read(resampling, bins).unbind(dim=2)
        confidence = self.confidence.read(resampling, bins)
        counts = right + wrong
        gaps = confidence - right
        bin_confidence = confidence[0] / counts[0]  # in the whole set, where no bin is empty

        coverage = formulas.coverage_at_risk(counts, wrong, risk=0.05)
        if resampling.bootstrap:  # a thousand replicates can afford less precision
            smooth_ece = formulas.smooth_ece(counts, gaps, bin_confidence, cells=128, steps=6)
        else:
            smooth_ece = formulas.smooth_ece(counts, gaps, bin_confidence, cells=8192, steps=20)
            coverage = torch.where(coverage > 0, coverage, torch.nan)
        return {
            "adaptive_ece": formulas.adaptive_ece(counts, gaps, ECE_BINS),
            "smooth_ece": smooth_ece,
            "aurc": formulas.aurc(counts, wrong),
            "augrc": formulas.augrc(counts, wrong),
            "error_auroc": detection_metrics(right, wrong)["auroc"],
            "coverage_at_5_risk": coverage,
            "risk_at_80_coverage": formulas.risk_at_coverage(counts, wrong, coverage=0.8),
        }

    def curves(self) -> dict[str, Any]:
        right, wrong = self.right_and_wrong.fine.unbind(dim=1)
        accepted = cumulative_from_zero(right + wrong)
        wanted = COVERAGES * float(accepted[-1])
        return {"risk": np.interp(wanted, accepted, cumulative_from_zero(wrong)) / wanted}

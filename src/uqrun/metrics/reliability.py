"""Top-label ECE and MCE (Naeini et al., 2015), in bins of equal width."""

from typing import Any

import torch
from torch import Tensor

from uqrun.core.counting import add_at
from uqrun.metrics.base import ECE_BINS, FRACTION, Accumulator, Outcomes, SetInfo, per_block
from uqrun.metrics.resampling import Resampling

RAREST_BIN = 1000  # MCE leaves out a bin that holds under one in this many predictions


class Reliability(Accumulator):
    value_range = FRACTION
    always_listed = ("ece", "mce")

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.right_and_wrong = per_block(ECE_BINS, 2)
        self.confidence = per_block(ECE_BINS)

    def update(self, outcomes: Outcomes) -> None:
        bins = outcomes.confidence_bin
        add_at(self.right_and_wrong, (outcomes.block, bins, outcomes.wrong), outcomes.weight)
        add_at(self.confidence, (outcomes.block, bins), outcomes.known_confidence)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        right, wrong = resampling.total(self.right_and_wrong).unbind(dim=2)
        counts = right + wrong
        total = counts.sum(dim=1)
        gaps = (resampling.total(self.confidence) - right).abs()
        is_common = counts * RAREST_BIN >= total.unsqueeze(1)
        return {
            "ece": gaps.sum(dim=1) / total,
            "mce": torch.where(is_common, gaps / counts, 0).amax(dim=1),
        }

    def curves(self) -> dict[str, Any]:
        right, wrong = self.right_and_wrong.sum(dim=0).unbind(dim=1)
        counts = right + wrong
        diagram = {
            "share": counts / counts.sum(),
            "confidence": self.confidence.sum(dim=0) / counts.clamp(min=1),
            "accuracy": right / counts.clamp(min=1),
        }
        return {"reliability": diagram}

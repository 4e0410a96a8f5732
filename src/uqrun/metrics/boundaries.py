"""Accuracy and ECE near the boundaries between a mask's classes, and away from them."""

from torch import Tensor

from uqrun.core.counting import add_at
from uqrun.core.geometry import near_boundaries
from uqrun.metrics.base import ECE_BINS, FRACTION, Accumulator, Outcomes, SetInfo, per_block
from uqrun.metrics.resampling import Resampling

REGIONS = ("interior", "boundary")


class Boundaries(Accumulator):
    value_range = FRACTION

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.right_and_wrong = per_block(len(REGIONS), ECE_BINS, 2)
        self.confidence = per_block(len(REGIONS), ECE_BINS)

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return info.task.segmentation and not info.is_val

    def update(self, outcomes: Outcomes) -> None:
        region = outcomes.near_boundary
        if region is None:
            region = near_boundaries(outcomes.labels)
        place = (outcomes.block, region, outcomes.confidence_bin)
        add_at(self.right_and_wrong, (*place, outcomes.wrong), outcomes.weight)
        add_at(self.confidence, place, outcomes.known_confidence)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        right, wrong = resampling.total(self.right_and_wrong).unbind(dim=3)
        counts = (right + wrong).sum(dim=2)
        accuracy = right.sum(dim=2) / counts
        ece = (resampling.total(self.confidence) - right).abs().sum(dim=2) / counts
        values = {"boundary.share": counts[:, REGIONS.index("boundary")] / counts.sum(dim=1)}
        for number, region in enumerate(REGIONS):
            values[f"{region}.accuracy"] = accuracy[:, number]
            values[f"{region}.ece"] = ece[:, number]
        return values

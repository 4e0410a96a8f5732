"""The means of scores: over the known labels, or over the unknown ones in a set with no others."""

from typing import ClassVar

from torch import Tensor

from uqrun.metrics.base import (
    KNOWN,
    NOT_NEGATIVE,
    UNBOUNDED,
    UNKNOWN,
    Accumulator,
    Outcomes,
    SetInfo,
    per_block,
)
from uqrun.metrics.resampling import Resampling


class ScoreMeans(Accumulator):
    always_listed = ("entropy", "mutual_information")
    why_undefined: ClassVar = {
        "mutual_information": "a single pass of logits has no spread to measure"
    }
    needs_known_labels = False

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.names = [score.name for score in info.scores if score.reports_mean]
        self.counts = per_block(2)
        self.totals = per_block(2, len(self.names))

    def update(self, outcomes: Outcomes) -> None:
        for kind, mask in ((KNOWN, outcomes.known), (UNKNOWN, outcomes.unknown)):
            outcomes.add_by_image(self.counts[:, kind], mask)
            for number, name in enumerate(self.names):
                values = outcomes.prediction.scores[name]
                outcomes.add_by_image(self.totals[:, kind, number], values * mask)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        kind = KNOWN if self.counts[:, KNOWN].any() else UNKNOWN
        count = resampling.total(self.counts[:, kind])
        totals = resampling.total(self.totals[:, kind]).unbind(dim=1)
        return {name: total / count for name, total in zip(self.names, totals)}

    def bounds(self, name: str) -> tuple[float, float]:
        score = next(score for score in self.info.scores if score.name == name)
        is_bounded = score.upper_bound(len(self.info.task.classes)) is not None
        return NOT_NEGATIVE if is_bounded else UNBOUNDED

"""What a run's rule really accepted, got wrong and flagged as unknown."""

from typing import ClassVar

from torch import Tensor

from uqrun.metrics.base import FRACTION, Accumulator, Outcomes, SetInfo, per_block
from uqrun.metrics.resampling import Resampling


class Decided(Accumulator):
    value_range = FRACTION
    needs_known_labels = False
    why_undefined: ClassVar = {"abstention.risk": "nothing with a known class was accepted"}

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.known = per_block()
        self.accepted = per_block()
        self.accepted_errors = per_block()
        self.ordinary = per_block()
        self.false_alarms = per_block()
        self.unknown = per_block()
        self.found = per_block()

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return info.has_decisions

    def update(self, outcomes: Outcomes) -> None:
        prediction = outcomes.prediction
        assert prediction.accepted is not None
        accepted = prediction.accepted & outcomes.known
        outcomes.add_by_image(self.known, outcomes.known)
        outcomes.add_by_image(self.accepted, accepted)
        outcomes.add_by_image(self.accepted_errors, accepted & outcomes.wrong)
        if prediction.unknown is not None:
            outcomes.add_by_image(self.ordinary, outcomes.ordinary)
            outcomes.add_by_image(self.false_alarms, prediction.unknown & outcomes.ordinary)
            outcomes.add_by_image(self.unknown, outcomes.unknown)
            outcomes.add_by_image(self.found, prediction.unknown & outcomes.unknown)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        total = resampling.total
        values = {}
        if self.known.any():
            values["abstention.coverage"] = total(self.accepted) / total(self.known)
            values["abstention.risk"] = total(self.accepted_errors) / total(self.accepted)
        if self.ordinary.any():
            values["flagged.known"] = total(self.false_alarms) / total(self.ordinary)
        if self.unknown.any():
            values["flagged.unknown"] = total(self.found) / total(self.unknown)
        return values

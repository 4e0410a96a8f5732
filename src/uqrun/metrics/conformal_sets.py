"""How often conformal sets hold the label, and how large they are."""

from torch import Tensor

from uqrun.core.counting import add_at
from uqrun.core.prediction import at_label
from uqrun.metrics.base import (
    FRACTION,
    NOT_NEGATIVE,
    Accumulator,
    Outcomes,
    SetInfo,
    image_totals,
    label_weights,
    per_block,
)
from uqrun.metrics.resampling import Resampling


class ConformalSets(Accumulator):
    value_range = FRACTION

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.labelled_images = per_block()
        self.image_coverage = per_block()
        self.sizes = per_block()
        self.empty = per_block()
        self.missed_and_covered = per_block(len(info.task.classes), 2)

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return info.has_conformal_sets

    def update(self, outcomes: Outcomes) -> None:
        sets = outcomes.prediction.sets
        assert sets is not None
        covered = at_label(sets, outcomes.labels) & outcomes.known
        sizes = sets.sum(dim=1)
        weights = label_weights(outcomes.labels, outcomes.known_in_image)
        outcomes.add_by_image(self.labelled_images, image_totals(outcomes.known) * weights)
        outcomes.add_by_image(self.image_coverage, image_totals(covered) * weights)
        outcomes.add_by_image(self.sizes, sizes * outcomes.known)
        outcomes.add_by_image(self.empty, (sizes == 0) & outcomes.known)
        by_class = (outcomes.block, outcomes.true_class, covered)
        add_at(self.missed_and_covered, by_class, outcomes.weight)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        total = resampling.total
        missed, covered = total(self.missed_and_covered).unbind(dim=2)
        labelled = missed + covered
        class_coverage = (covered / labelled).nan_to_num(1)  # an absent class is not the worst
        return {
            "conformal.coverage": total(self.image_coverage) / total(self.labelled_images),
            "conformal.set_size": total(self.sizes) / labelled.sum(dim=1),
            "conformal.empty_share": total(self.empty) / labelled.sum(dim=1),
            "conformal.worst_class_coverage": class_coverage.amin(dim=1),
        }

    def by_class(self, resampling: Resampling) -> dict[str, Tensor]:
        missed, covered = resampling.total(self.missed_and_covered).unbind(dim=2)
        return {"coverage": covered / (missed + covered)}

    def bounds(self, name: str) -> tuple[float, float]:
        return NOT_NEGATIVE if name == "conformal.set_size" else super().bounds(name)

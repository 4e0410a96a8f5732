"""`dataset.ood_classes` for the published segmentation sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from uqrun.core.task import OOD, Color
from uqrun.data.masks import MaskIds
from uqrun.data.readers.base import Description, Reader
from uqrun.errors import Refusal, suggest


@dataclass(kw_only=True)
class HoldingOut(Reader):
    """The pixels of `ood_classes` are unknown in every split, and the other classes close up."""

    ood_classes: tuple[str, ...]

    def described(
        self, classes: Sequence[str], colors: Sequence[Color] = (), note: str = ""
    ) -> Description:
        for name in self.ood_classes:
            if name not in classes:
                raise Refusal(f"dataset.ood_classes: there is no {name}. {suggest(name, classes)}")
        return Description(
            classes=self._known(classes),
            segmentation=True,
            colors=[color for name, color in zip(classes, colors) if name not in self.ood_classes],
            note=note,
        )

    def relabelled(self, ids: MaskIds, classes: Sequence[str]) -> MaskIds:
        new = self.new_labels(classes)
        labels = {mask_id: new.get(label, label) for mask_id, label in ids.labels.items()}
        return replace(ids, labels=labels)

    def new_labels(self, classes: Sequence[str]) -> dict[int, int]:
        """By each class's label among them all."""
        known = self._known(classes)
        return {
            old: known.index(name) if name in known else OOD for old, name in enumerate(classes)
        }

    def _known(self, classes: Sequence[str]) -> list[str]:
        return [name for name in classes if name not in self.ood_classes]

"""Users' own segmentation data, however it is laid out: what the ids of its masks mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from uqrun.core.task import IGNORE, MAX_CLASSES, OOD, UNCLASSED, Color
from uqrun.data.image_set import ImageSet
from uqrun.data.masks import MaskIds
from uqrun.data.pairing import Pairing
from uqrun.data.readers.base import Description
from uqrun.data.readers.own import Found, Names, OwnReader, distinct_names
from uqrun.data.sources import Files
from uqrun.errors import Refusal, suggest

Byte = Annotated[int, Field(ge=0, le=255)]
MaskId = Annotated[int, Field(ge=-1, lt=2**16 - 1)]
Ids = dict[MaskId, str | int]
Colors = tuple[tuple[Byte, Byte, Byte], ...]

# With a leading underscore, they also mean this where a class has the same name.
SPECIAL_LABELS = {"ignore": IGNORE, "unknown": OOD, "known": UNCLASSED}


@dataclass(kw_only=True)
class MaskReader(OwnReader):
    """Without `ids`, a class's id is its position in `classes`, which may be just their number."""

    classes: Names | Annotated[int, Field(ge=2, le=MAX_CLASSES)] | None
    ids: Ids | None
    ignore: tuple[MaskId, ...]
    colors: Colors

    longest_side = 512

    def pairs(self) -> dict[str, Pairing]:
        """By split."""
        raise NotImplementedError

    def describe(self) -> Description:
        if 255 in self.ignore and len(self._names) > 256 and not self.ids:
            raise Refusal(
                "dataset.ignore holds 255, which is a class here. "
                "Set dataset.ignore=[] or to other ids."
            )
        too_few_colors = len(self.colors) <= max(self._name_of_id)
        repeats_a_color = len(set(self.colors)) < len(self.colors)
        if self.colors and (too_few_colors or repeats_a_color):
            raise Refusal(
                "dataset.colors needs a different colour for each of the "
                f"{len(self._name_of_id)} classes."
            )
        return Description(classes=self._known, segmentation=True, colors=self._class_colors())

    def find(self) -> Found:
        pairs = self.pairs()
        return Found(
            splits={
                split: Files(pairing.items, self.mask_ids(), skip_bad=self.skip_bad)
                for split, pairing in pairs.items()
            },
            problems=[problem for pairing in pairs.values() for problem in pairing.problems],
        )

    def find_problems(self, sets: dict[str, ImageSet]) -> list[str]:
        problems = [] if self.colors else _palettes_that_differ(sets)
        could_be_binary = len(self._known) == 2 and self.ignore == (255,)
        is_settled = self.colors or self.ids
        if could_be_binary and not is_settled and _ignored_id_replaces_second_class(sets):
            problems.append(
                "some masks hold only 0 and 255, and none has both 1 and 255. "
                f"If 255 means the class {self._known[1]}, set dataset.ignore=[]; "
                "if it means unlabelled, set dataset.ignore=[255,-1]"
            )
        return problems

    @cached_property
    def _names(self) -> list[str]:
        """Of all the classes, including the unknown and the ignored ones."""
        if self.classes is not None:
            values = range(self.classes) if isinstance(self.classes, int) else self.classes
            return distinct_names("classes", values)
        if not self.ids:
            raise Refusal(
                "dataset.classes must be set. Add the classes' names or their number, "
                "or dataset.ids."
            )
        names = dict.fromkeys(self._name_of_id.values())
        return [name for name in names if name.removeprefix("_") not in SPECIAL_LABELS]

    @cached_property
    def _name_of_id(self) -> dict[int, str]:
        if not self.ids:
            return dict(enumerate(self._names))
        return {
            mask_id: distinct_names("ids", [name])[0] for mask_id, name in sorted(self.ids.items())
        }

    @cached_property
    def _unknown(self) -> set[str]:
        names = set()
        for value, name in zip(self.ood_classes, distinct_names("ood_classes", self.ood_classes)):
            if name in self._names:
                names.add(name)
            elif isinstance(value, int) and value in self._name_of_id:
                names.add(self._name_of_id[value])
            else:
                hint = suggest(name, self._names)
                raise Refusal(f"dataset.ood_classes: {name} is not in dataset.classes. {hint}")
        return names

    @cached_property
    def _ignored_ids(self) -> set[int]:
        """What `ids` says of an id wins."""
        colors_past_the_classes = range(max(self._name_of_id) + 1, len(self.colors))
        return {-1, *self.ignore, *colors_past_the_classes} - set(self.ids or ())

    @cached_property
    def _known(self) -> list[str]:
        ignored = {self._name_of_id.get(mask_id) for mask_id in self._ignored_ids}
        return [name for name in self._names if name not in self._unknown | ignored]

    def _class_colors(self) -> list[Color]:
        first_ids = {name: mask_id for mask_id, name in reversed(self._name_of_id.items())}
        if not self.colors or not first_ids.keys() >= set(self._known):
            return []
        return [self.colors[first_ids[name]] for name in self._known]

    def mask_ids(self) -> MaskIds:
        label_of_name = {f"_{word}": label for word, label in SPECIAL_LABELS.items()}
        label_of_name |= SPECIAL_LABELS | dict.fromkeys(self._unknown, OOD)
        label_of_name |= {name: label for label, name in enumerate(self._known)}
        labels = dict.fromkeys(self._ignored_ids, IGNORE)
        for mask_id, name in self._name_of_id.items():
            if mask_id not in labels and name not in label_of_name:
                hint = suggest(name, [*self._known, *SPECIAL_LABELS])
                raise Refusal(f"dataset.ids: there is no class {name}. {hint}")
            labels.setdefault(mask_id, label_of_name.get(name, IGNORE))
        if len(self._names) == 2 and not self.ids:
            labels.setdefault(255, labels[1])  # binary masks are often saved in black and white
        return MaskIds(labels, self.colors)


def _palettes_that_differ(sets: dict[str, ImageSet]) -> list[str]:
    colors_by_index: dict[int, set[tuple[int, ...]]] = {}
    for images in sets.values():
        for index, *color in images.entry.palette.tolist():
            colors_by_index.setdefault(index, set()).add(tuple(color))
    return [
        f"the masks' palettes differ: the index {index} has the colours {sorted(colors)[:4]}. "
        "Set dataset.colors to the colour of each class, or save them without palettes"
        for index, colors in colors_by_index.items()
        if len(colors) > 1
    ][:1]


def _ignored_id_replaces_second_class(sets: dict[str, ImageSet]) -> bool:
    """Whether ignored pixels share a mask with the first class, and never with the second."""
    beside_ignored: set[int] = set()
    for images in sets.values():
        counts = images.entry.label_counts
        images_with_ignored = counts.image[counts.label == IGNORE]
        beside_ignored.update(counts.label[np.isin(counts.image, images_with_ignored)].tolist())
    return 0 in beside_ignored and 1 not in beside_ignored

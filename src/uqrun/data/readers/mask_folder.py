"""Users' own segmentation data: images and masks, paired by name."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from uqrun.core.task import IGNORE, MAX_CLASSES, OOD
from uqrun.data.directories import Directories
from uqrun.data.image_set import ImageSet
from uqrun.data.listing import MASK_SUFFIXES, Pairing, find_files, name_of, pair, subfolders
from uqrun.data.masks import MaskIds
from uqrun.data.readers.base import Description, Listing
from uqrun.data.readers.folder import FolderReader, Names, commonest_size, distinct_names
from uqrun.data.sources import Files
from uqrun.errors import Refusal, suggest

Byte = Annotated[int, Field(ge=0, le=255)]
MaskId = Annotated[int, Field(ge=-1, lt=2**16 - 1)]


@dataclass(kw_only=True)
class MaskFolder(FolderReader):
    """A class's id is its position in `classes`, which may also be just their number."""

    classes: Names | Annotated[int, Field(ge=2, le=MAX_CLASSES)]
    ignore: tuple[MaskId, ...]
    colors: tuple[tuple[Byte, Byte, Byte], ...]

    def describe(self) -> Description:
        if 255 in self.ignore and len(self._names) > 256:
            raise Refusal(
                "dataset.ignore holds 255, which is a class here. "
                "Set dataset.ignore=[] or to other ids."
            )
        too_few_colors = len(self.colors) < len(self._names)
        repeats_a_color = len(set(self.colors)) < len(self.colors)
        if self.colors and (too_few_colors or repeats_a_color):
            raise Refusal(
                "dataset.colors needs a different colour for each of the "
                f"{len(self._names)} classes."
            )
        return Description(
            classes=[self._names[mask_id] for mask_id in self._known_ids],
            segmentation=True,
            colors=[self.colors[mask_id] for mask_id in self._known_ids] if self.colors else (),
        )

    def default_size(self) -> tuple[int, int]:
        image_folder, _ = _image_and_mask_folders(self.split_folders()["train"])
        return commonest_size(image_folder, longest_side=512)

    def list_splits(self, directories: Directories) -> Listing:
        listing = Listing()
        for split, folder in self.split_folders().items():
            pairing = self._pair(folder)
            listing.sources[split] = Files(pairing.items, self._mask_ids())
            listing.problems += pairing.problems
        return listing

    def find_problems(self, sets: dict[str, ImageSet]) -> list[str]:
        problems = super().find_problems(sets)
        classes = self.describe().classes
        could_be_binary = len(classes) == 2 and self.ignore == (255,) and not self.colors
        if could_be_binary and _ignored_id_replaces_second_class(sets):
            problems.append(
                "some masks hold only 0 and 255, and none has both 1 and 255. "
                f"If 255 means the class {classes[1]}, set dataset.ignore=[]; "
                "if it means unlabelled, set dataset.ignore=[255,-1]"
            )
        return problems

    def _pair(self, folder: Path) -> Pairing:
        def shared_name(path: Path) -> str:
            """The path below images/ or masks/, without its suffix."""
            _, _, name = name_of(path.with_suffix(""), folder).partition("/")
            return name.removesuffix(".regions")  # as Stanford's text masks end

        image_folder, mask_folder = _image_and_mask_folders(folder)
        masks = find_files(mask_folder, MASK_SUFFIXES)
        return pair(find_files(image_folder), masks, shared_name, self.root)

    @cached_property
    def _names(self) -> list[str]:
        """By id, including the unknown and the ignored ones."""
        values = range(self.classes) if isinstance(self.classes, int) else self.classes
        return distinct_names("classes", values)

    @cached_property
    def _unknown_ids(self) -> set[int]:
        ids = set()
        for value, name in zip(self.ood_classes, distinct_names("ood_classes", self.ood_classes)):
            if name in self._names:
                ids.add(self._names.index(name))
            elif isinstance(value, int) and 0 <= value < len(self._names):
                ids.add(value)
            else:
                hint = suggest(name, self._names)
                raise Refusal(f"dataset.ood_classes: {name} is not in dataset.classes. {hint}")
        return ids

    @cached_property
    def _known_ids(self) -> list[int]:
        left_out = self._unknown_ids | set(self.ignore)
        return [mask_id for mask_id in range(len(self._names)) if mask_id not in left_out]

    def _mask_ids(self) -> MaskIds:
        labels = {mask_id: label for label, mask_id in enumerate(self._known_ids)}
        labels |= dict.fromkeys(self._unknown_ids, OOD)
        if len(self._names) == 2 and 1 in labels:
            labels[255] = labels[1]  # binary masks are often saved in black and white
        colors_past_the_classes = range(len(self._names), len(self.colors))
        ignored = [-1, *self.ignore, *colors_past_the_classes]
        return MaskIds(labels | dict.fromkeys(ignored, IGNORE), self.colors)


def _image_and_mask_folders(folder: Path) -> tuple[Path, Path]:
    present = {name.lower(): path for name, path in subfolders(folder).items()}
    if "images" not in present or "masks" not in present:
        found = ", ".join(present) or "none"
        raise Refusal(f"{folder} needs the folders images and masks, but has: {found}.")
    return present["images"], present["masks"]


def _ignored_id_replaces_second_class(sets: dict[str, ImageSet]) -> bool:
    """Whether ignored pixels share a mask with the first class, and never with the second."""
    beside_ignored: set[int] = set()
    for images in sets.values():
        counts = images.entry.label_counts
        images_with_ignored = counts.image[counts.label == IGNORE]
        beside_ignored.update(counts.label[np.isin(counts.image, images_with_ignored)].tolist())
    return 0 in beside_ignored and 1 not in beside_ignored

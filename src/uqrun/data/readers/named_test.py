"""`tests.NAME`: a further test set, from a folder or a manifest, for any data set."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from uqrun.core.task import OOD, Task
from uqrun.data.groups import BY_FOLDER, Grouping
from uqrun.data.listing import find_files, name_of
from uqrun.data.masks import MaskIds
from uqrun.data.readers.coco import Coco, annotation_files
from uqrun.data.readers.image_folder import ImageFolder
from uqrun.data.readers.manifest import Headers, Manifest, MaskManifest
from uqrun.data.readers.mask_folder import MaskFolder
from uqrun.data.readers.own import Names, OwnReader
from uqrun.data.readers.own_masks import Colors, Ids
from uqrun.data.sources import Files, Item
from uqrun.errors import Refusal


@dataclass(kw_only=True)
class NamedTest:
    """All of its images are scored, whichever splits it has."""

    root: Path
    unknown: bool = False
    images: str | None = None
    masks: str | None = None
    columns: Headers | None = None
    ids: Ids | None = None
    colors: Colors = ()
    ignore: Names | None = None
    ood_classes: Names = ()
    group: str | None = BY_FOLDER
    skip_bad: bool = False
    score_at: Literal["size", "labels"] = "labels"

    def __post_init__(self) -> None:
        self.root = self.root.expanduser()

    def files(self, task: Task, usual_ids: MaskIds | None) -> tuple[Files, list[str]]:
        """With their problems. Masks have the data set's `usual_ids`, unless others are given."""
        if not self.root.exists():
            raise Refusal(f"dataset.root: there is no file or folder {self.root.absolute()}.")
        if self.unknown and task.segmentation:
            raise Refusal("dataset.unknown is for classification. For masks, set dataset.ids.")
        if self.unknown and self.root.is_dir():
            return Files(self._all_unknown(), skip_bad=self.skip_bad), []

        reader = self.reader(task)
        if not self.unknown and tuple(reader.describe().classes) != task.classes:
            raise Refusal(
                "Its classes would be numbered differently from the model's. dataset.ignore and "
                "dataset.ood_classes cannot name a class of the model; for masks, set dataset.ids. "
                "COCO's JSON needs a model whose first class is background."
            )
        found = reader.found
        splits = list(found.splits.values())
        items = [item for files in splits for item in files.items]
        if self.unknown:
            items = [replace(item, label=OOD) for item in items]
        mask_ids = splits[0].mask_ids if splits else MaskIds({})
        if usual_ids and not self._has_own_ids:
            mask_ids = usual_ids
        return Files(items, mask_ids, skip_bad=self.skip_bad), found.problems

    def reader(self, task: Task) -> OwnReader:
        is_manifest = self.root.is_file()
        settings: dict[str, Any] = {
            "classes": None if self.unknown else task.classes,
            "ood_classes": self.ood_classes,
            "group": None if is_manifest and self.group == BY_FOLDER else self.group,
            "skip_bad": self.skip_bad,
        }
        if is_manifest:
            settings |= {"file": self.root, "columns": self.columns}
        else:
            settings |= {"root": self.root}
        if not task.segmentation:
            return (Manifest if is_manifest else ImageFolder)(**settings, ignore=self.ignore or ())

        if self.ood_classes:
            raise Refusal("dataset.ood_classes is for classification. For masks, set dataset.ids.")
        if not is_manifest and annotation_files(self.root):
            return Coco(**settings, images=self.images)
        ignore = (255,) if self.ignore is None else self.ignore
        if not all(isinstance(mask_id, int) for mask_id in ignore):
            raise Refusal("dataset.ignore takes the masks' ids, which are numbers.")
        settings |= {"ids": self.ids, "colors": self.colors, "ignore": ignore}
        if is_manifest:
            return MaskManifest(**settings)
        return MaskFolder(**settings, images=self.images, masks=self.masks)

    @property
    def _has_own_ids(self) -> bool:
        return bool(self.ids or self.colors) or self.ignore is not None

    def _all_unknown(self) -> list[Item]:
        grouping = Grouping(self.group)
        names = {file: name_of(file, self.root) for file in find_files(self.root)}
        return [
            Item(name, file, OOD, grouping.group_of(name, file, self.root))
            for file, name in names.items()
        ]


@contextmanager
def speaking_of(name: str) -> Iterator[None]:
    """The readers' refusals name the settings of `dataset`, where a test set has its own."""
    try:
        yield
    except Refusal as error:
        raise Refusal(str(error).replace("dataset.", f"tests.{name}.")) from error

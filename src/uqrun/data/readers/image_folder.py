"""Users' own classification data: a folder for each class."""

from dataclasses import dataclass
from pathlib import Path

from uqrun.core.task import OOD
from uqrun.data.directories import Directories
from uqrun.data.listing import IMAGE_SUFFIXES, find_files, name_of, subfolders
from uqrun.data.readers.base import Description, Listing
from uqrun.data.readers.folder import FolderReader, Names, commonest_size, distinct_names
from uqrun.data.sources import Files, Item
from uqrun.errors import Refusal, suggest


@dataclass(kw_only=True)
class ImageFolder(FolderReader):
    classes: Names | None  # None takes all the folders
    ignore: Names  # the folders to leave out

    def describe(self) -> Description:
        present = {name for folders in self._class_folders().values() for name in folders}
        if not present:
            raise Refusal(
                f"{self.root} has no class folders. Expected ROOT/CLASS/* or ROOT/train/CLASS/*."
            )
        left_out = set()
        for setting, values in (("ignore", self.ignore), ("ood_classes", self.ood_classes)):
            for name in distinct_names(setting, values):
                if name not in present:
                    hint = suggest(name, present)
                    raise Refusal(f"dataset.{setting}: there is no class folder {name}. {hint}")
                left_out.add(name)
        names = distinct_names("classes", self.classes) if self.classes else sorted(present)
        classes = [name for name in names if name not in left_out]
        return Description(classes=classes, segmentation=False)

    def default_size(self) -> tuple[int, int]:
        return commonest_size(self.split_folders()["train"], longest_side=224)

    def list_splits(self, directories: Directories) -> Listing:
        labels = {name: label for label, name in enumerate(self.describe().classes)}
        unknown = distinct_names("ood_classes", self.ood_classes)
        ignored = distinct_names("ignore", self.ignore)
        split_folders = self.split_folders()
        items: dict[str, list[Item]] = {split: [] for split in split_folders}
        problems = []

        for split, class_folders in self._class_folders().items():
            loose = _loose_images(split_folders[split])
            problems += [f"{path}: it is in no class folder" for path in loose]
            for name, folder in class_folders.items():
                if name in labels:
                    items[split] += self._items(folder, labels[name])
                elif name in unknown:
                    items.setdefault("ood", []).extend(self._items(folder, OOD))
                elif name not in ignored:
                    problems.append(
                        f"{folder}: it is in none of dataset.classes, ood_classes and ignore"
                    )
        if "ood" in split_folders:
            items["ood"] += self._items(split_folders["ood"], OOD)

        trained = {item.label for item in items["train"]}
        for name, label in labels.items():
            if label not in trained:
                problems.append(f"the class {name} has no training image")
        return Listing({split: Files(found) for split, found in items.items()}, problems)

    def _class_folders(self) -> dict[str, dict[str, Path]]:
        """Each labelled split's folders, by class."""
        splits = self.split_folders()
        ood_folder = splits.pop("ood", None)
        return {
            split: {name: path for name, path in subfolders(folder).items() if path != ood_folder}
            for split, folder in splits.items()
        }

    def _items(self, folder: Path, label: int) -> list[Item]:
        return [Item(name_of(file, self.root), file, label) for file in find_files(folder)]


def _loose_images(folder: Path) -> list[Path]:
    visible = folder.glob("[!.]*")
    return sorted(
        path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()
    )

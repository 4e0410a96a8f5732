"""Users' own classification data: a folder for each class."""

from dataclasses import dataclass
from pathlib import Path

from uqrun.data.directories import Directories
from uqrun.data.layout import split_folders
from uqrun.data.listing import IMAGE_SUFFIXES, find_files, name_of, subfolders
from uqrun.data.readers.own_classes import ClassReader, Labelled
from uqrun.errors import Refusal


@dataclass(kw_only=True)
class ImageFolder(ClassReader):
    root: Path

    def __post_init__(self) -> None:
        self.root = self.root.expanduser()

    def is_absent(self, directories: Directories) -> bool:
        return not self.root.exists()

    def labelled_images(self) -> tuple[list[Labelled], list[str]]:
        splits = split_folders(self.root)
        ood_folder = splits.pop("ood", None)
        images = []
        problems = []
        for split, folder in splits.items():
            problems += [f"{path}: it is in no class folder" for path in _loose_images(folder)]
            for class_name, class_folder in subfolders(folder).items():
                if class_folder != ood_folder:
                    images += self._images(class_folder, class_name, split)
        if not images:
            raise Refusal(
                f"{self.root} has no images in class folders. "
                "Expected ROOT/CLASS/* or ROOT/train/CLASS/*."
            )
        if ood_folder:
            images += self._images(ood_folder, "", "ood")
        return images, problems

    def _images(self, folder: Path, class_name: str, split: str) -> list[Labelled]:
        images = []
        for file in find_files(folder):
            name = name_of(file, self.root)
            group = self.grouping.group_of(name, file, folder)
            images.append(Labelled(name, file, class_name, split, group))
        return images


def _loose_images(folder: Path) -> list[Path]:
    visible = folder.glob("[!.]*")
    return sorted(
        path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()
    )

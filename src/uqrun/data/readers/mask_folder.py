"""Users' own segmentation data: folders of images and masks, paired by name."""

from dataclasses import dataclass, replace
from pathlib import Path

from uqrun.data.directories import Directories
from uqrun.data.layout import Folders, MaskLayout
from uqrun.data.pairing import Pairing, pair_folders
from uqrun.data.readers.own_masks import MaskReader


@dataclass(kw_only=True)
class MaskFolder(MaskReader):
    root: Path
    images: str | None
    masks: str | None  # a folder or, where masks lie beside their images, the end of their names

    def __post_init__(self) -> None:
        self.root = self.root.expanduser()

    def is_absent(self, directories: Directories) -> bool:
        return not self.root.exists()

    def pairs(self) -> dict[str, Pairing]:
        splits = MaskLayout(self.images, self.masks).splits(self.root)
        return {split: self._pair(folders) for split, folders in splits.items()}

    def _pair(self, folders: Folders) -> Pairing:
        pairing = pair_folders(folders, self.root, ending=self.masks)
        pairing.items = [
            replace(item, group=self.grouping.group_of(item.name, item.image, folders.images))
            for item in pairing.items
        ]
        return pairing

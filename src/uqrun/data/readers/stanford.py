"""Stanford Background (Gould, Fulton and Koller, 2009). It has no splits of its own."""

from dataclasses import dataclass
from pathlib import Path

from uqrun.core.task import IGNORE
from uqrun.data.directories import Directories
from uqrun.data.listing import find_files
from uqrun.data.masks import MaskIds
from uqrun.data.readers.base import Description, Listing
from uqrun.data.readers.holding_out import HoldingOut
from uqrun.data.readers.published import paired_by_stem
from uqrun.data.sources import Files

CLASSES = ["sky", "tree", "road", "grass", "water", "building", "mountain", "foreground"]
MASK_IDS = MaskIds({label: label for label in range(len(CLASSES))} | {-1: IGNORE})
IMAGES = 715


@dataclass(kw_only=True)
class Stanford(HoldingOut):
    url: str
    check_counts: bool

    def describe(self) -> Description:
        return self.described(CLASSES)

    def mask_ids(self) -> MaskIds:
        return self.relabelled(MASK_IDS, CLASSES)

    def list_splits(self, directories: Directories) -> Listing:
        def archive() -> Path:
            return directories.download("iccv09Data.tar.gz", self.url, checksum=None)

        folder = directories.unpacked("iccv09Data", archive)
        labels = folder / "labels_raw"  # as Kaggle's copy names it
        if not labels.is_dir():
            labels = folder / "labels"
        images = find_files(folder / "images")
        masks = sorted(labels.glob("[!.]*.regions.txt"))
        items = paired_by_stem(folder, images, masks, IMAGES if self.check_counts else None)
        return Listing({"train": Files(items, self.mask_ids())})

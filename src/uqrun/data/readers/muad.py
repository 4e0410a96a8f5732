"""MUAD (Franchi et al., 2022), with TorchUncertainty's 15 known classes."""

import logging
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from PIL import Image

from uqrun.core.task import IGNORE, OOD
from uqrun.data.directories import Directories, require_whole
from uqrun.data.listing import find_files, name_of
from uqrun.data.masks import MaskIds
from uqrun.data.pairing import pair
from uqrun.data.readers.base import Description, Download, Listing
from uqrun.data.readers.holding_out import HoldingOut
from uqrun.data.sources import Files, Item
from uqrun.errors import Refusal, listed, suggest

log = logging.getLogger(__name__)

# Each class by its id in the masks, with its colour in pictures.
CLASSES = {
    0: ("road", (128, 64, 128)),
    1: ("sidewalk", (244, 35, 232)),
    2: ("building", (70, 70, 70)),
    3: ("wall", (102, 102, 156)),
    4: ("fence", (190, 153, 153)),
    5: ("pole", (153, 153, 153)),
    6: ("traffic light", (250, 170, 30)),
    7: ("traffic sign", (220, 220, 0)),
    8: ("vegetation", (107, 142, 35)),
    9: ("terrain", (152, 251, 152)),
    10: ("sky", (70, 130, 180)),
    11: ("person", (220, 20, 60)),
    13: ("car", (0, 0, 142)),
    14: ("truck", (0, 0, 70)),
    15: ("bus", (0, 60, 100)),
}
NAMES = [name for name, _ in CLASSES.values()]
MASK_IDS = MaskIds(
    dict.fromkeys(range(256), OOD)
    | {mask_id: label for label, mask_id in enumerate(CLASSES)}
    | {21: IGNORE, 255: IGNORE},
    trusted=True,
)


@dataclass(frozen=True)
class Edition:
    repo: str
    folder: str
    counts: dict[str, int]  # the images of each split
    bytes_per_image: int = 0  # zipped or not, where that is known


SMALL = Edition(
    repo="ENSTA-U2IS/miniMUAD",
    folder="MUAD_small",
    counts={"train": 400, "val": 54, "test": 112, "ood": 20},
)
FULL = Edition(
    repo="ENSTA-U2IS/MUAD",
    folder="MUAD",
    counts={
        "train": 3420,
        "val": 492,
        "test_id": 551,
        "test_ood": 1668,
        "test_id_low_adv": 605,
        "test_id_high_adv": 602,
        "test_ood_low_adv": 1552,
        "test_ood_high_adv": 1421,
    },
    bytes_per_image=9_600_000,  # train.zip has 32.7 GB
)
RENAMED = {"test_id": "test", "test_ood": "ood"}
REQUIRED = ("train", "val", "test")


@dataclass(kw_only=True)
class Muad(HoldingOut):
    full: bool
    test_sets: tuple[str, ...]  # beside `test`
    check_counts: bool

    @property
    def _edition(self) -> Edition:
        return FULL if self.full else SMALL

    @property
    def _splits(self) -> dict[str, str]:
        """MUAD's own name for each set."""
        return {RENAMED.get(split, split): split for split in self._edition.counts}

    def describe(self) -> Description:
        optional = self._splits.keys() - REQUIRED
        for name in self.test_sets:
            if name not in optional:
                raise Refusal(f"dataset.test_sets: there is no {name}. {suggest(name, optional)}")
        colors = [color for _, color in CLASSES.values()]
        return self.described(NAMES, colors, note="MUAD is for non-commercial use only.")

    def mask_ids(self) -> MaskIds:
        return replace(self.relabelled(MASK_IDS, NAMES), trusted=False)

    def list_splits(self, directories: Directories) -> Listing:
        listing = Listing({name: self._files(name, directories) for name in REQUIRED})
        for name in self.test_sets:
            listing.add_optional(name, partial(self._files, name, directories))
        return listing

    def pending_download(self, directories: Directories) -> Download | None:
        edition = self._edition
        images = 0
        total_bytes = 0
        for name in (*REQUIRED, *self.test_sets):
            split = self._splits[name]
            if directories.find(f"{edition.folder}/{split}"):
                continue
            copies = 1 if directories.find(f"{edition.folder}/{split}.zip") else 2
            images += edition.counts[split]
            total_bytes += copies * edition.counts[split] * edition.bytes_per_image
        if not total_bytes:
            return None
        folder = directories.destination(edition.folder)
        begun = sum(file.stat().st_size for file in folder.glob(".*.zip.*.partial"))
        return Download(folder, max(0, total_bytes - begun), images)

    def _files(self, name: str, directories: Directories) -> Files:
        place = f"{self._edition.folder}/{self._splits[name]}"
        archive = partial(directories.download_from_hub, f"{place}.zip", self._edition.repo)
        items = self._items(directories.unpacked(place, archive))
        return Files(items, self.relabelled(MASK_IDS, NAMES))

    def _items(self, folder: Path) -> list[Item]:
        """Images and masks pair by the numbers in their names, or else in the names' order."""
        suffixes = Image.registered_extensions()
        images = find_files(folder / "leftImg8bit", suffixes)
        masks = find_files(folder / "leftLabel", suffixes)
        published = self._edition.counts[folder.name]
        if self.check_counts:
            require_whole(folder, min(len(images), len(masks)), published)
        by_number = pair(images, masks, _numbers, root=folder.parent)
        if by_number.items and not by_number.problems:
            return by_number.items

        in_order = [
            Item(name_of(image, folder.parent), image, mask)
            for image, mask in zip(sorted(images), sorted(masks))
        ]
        # In a part of a split, numbers that contradict the order mean that files are missing.
        order_holds = len(images) == published or set(by_number.items) <= set(in_order)
        if in_order and len(images) == len(masks) and order_holds:
            log.info("The images and masks of %s are paired in the order of their names", folder)
            return in_order
        heading = (
            f"{folder} has {len(images)} images in leftImg8bit and {len(masks)} masks in "
            "leftLabel, which do not pair up. Delete it and unpack it again."
        )
        raise Refusal(listed(heading, by_number.problems[:10]))


def _numbers(path: Path) -> str:
    digits = re.findall(r"\d+", path.stem.lower().replace("8bit", ""))
    return "_".join(str(int(number)) for number in digits)

"""MUAD (Franchi et al., 2022), with TorchUncertainty's 15 known classes."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from uqrun.data import cache
from uqrun.data.decoding import Codes, Item, decode_files, is_decoded
from uqrun.data.downloads import Places, require_whole
from uqrun.data.image_set import ImageSet
from uqrun.data.listing import find, name_of, pair
from uqrun.data.source import Found, Source
from uqrun.errors import Refusal, suggest
from uqrun.files import locked
from uqrun.storage import disk
from uqrun.task import IGNORE, OOD, Task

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
CODES = Codes(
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
class Muad(Source):
    """`test_sets` adds to `test`."""

    check_counts: bool = True
    full: bool = False
    test_sets: tuple[str, ...] = ("ood",)

    @property
    def _edition(self) -> Edition:
        return FULL if self.full else SMALL

    @property
    def _splits(self) -> dict[str, str]:
        """MUAD's own name for each set."""
        return {RENAMED.get(split, split): split for split in self._edition.counts}

    def task(self) -> Task:
        optional = self._splits.keys() - REQUIRED
        for name in self.test_sets:
            if name not in optional:
                raise Refusal(f"dataset.test_sets: there is no {name}. {suggest(name, optional)}")
        names, colors = zip(*CLASSES.values())
        note = "MUAD is for non-commercial use only."
        return self.describe(list(names), segmentation=True, colors=colors, note=note)

    def read(self, task: Task, places: Places) -> Found:
        splits = {name: self._splits[name] for name in (*REQUIRED, *self.test_sets)}
        if not self.full:
            return self._read_splits(splits, task, places)
        # One job at a time, or a second would ask for the room that the first is already filling.
        with locked(places.cache_dir / "muad.lock", "preparing MUAD"):
            self._require_room(list(splits.values()), task, places)
            return self._read_splits(splits, task, places)

    def _read_splits(self, splits: dict[str, str], task: Task, places: Places) -> Found:
        found = Found()
        for name, split in splits.items():
            try:
                found.sets[name] = self._read_split(split, task, places)
            except Refusal as error:
                if name in REQUIRED:
                    raise
                found.missing[name] = str(error)
        return found

    def _read_split(self, split: str, task: Task, places: Places) -> ImageSet:
        name = f"{self._edition.folder}/{split}"
        repo = self._edition.repo
        folder = places.unpacked(name, lambda: places.download_from_hub(f"{name}.zip", repo))
        entry = decode_files(self._items(folder), task, places.cache_dir, CODES)
        if entry.problems:
            raise Refusal("\n  ".join([f"{folder} has files that cannot be read:", *entry.problems]))
        return ImageSet.whole(entry)

    def _items(self, folder: Path) -> list[Item]:
        """Images and masks pair by the numbers in their names, or else in the order of the names."""
        suffixes = Image.registered_extensions()
        images = find(folder / "leftImg8bit", suffixes)
        masks = find(folder / "leftLabel", suffixes)
        published = self._edition.counts[folder.name]
        if self.check_counts:
            require_whole(folder, min(len(images), len(masks)), published)
        by_number, unpaired = pair(images, masks, _numbers, folder.parent)
        if by_number and not unpaired:
            return by_number
        in_order = [
            Item(name_of(image, folder.parent), image, mask) for image, mask in zip(sorted(images), sorted(masks))
        ]
        # In a part of a split, numbers that contradict the order mean that files are missing.
        order_holds = len(images) == published or set(by_number) <= set(in_order)
        if in_order and len(images) == len(masks) and order_holds:
            log.info("The images and masks of %s are paired in the order of their names", folder)
            return in_order
        heading = (
            f"{folder} has {len(images)} images in leftImg8bit and {len(masks)} masks in leftLabel, "
            "which do not pair up. Delete it and unpack it again."
        )
        raise Refusal("\n  ".join([heading, *unpaired[:10]]))

    def _require_room(self, splits: list[str], task: Task, places: Places) -> None:
        """For all that is still to be downloaded, unpacked and decoded."""
        file_bytes = 0
        undecoded = 0
        for split in splits:
            name = f"{self._edition.folder}/{split}"
            if folder := places.find(name):
                undecoded += self._count_undecoded(folder, task, places)
                continue
            count = self._edition.counts[split]
            copies = 1 if places.find(f"{name}.zip") else 2
            file_bytes += copies * count * self._edition.bytes_per_image
            undecoded += count
        destination = places.destination(self._edition.folder)
        begun = sum(file.stat().st_size for file in destination.glob(".*.zip.*.partial"))
        needs = [
            disk.Need("data_dir", destination, max(0, file_bytes - begun)),
            disk.Need("cache_dir", places.cache_dir, undecoded * cache.bytes_per_image(task)),
        ]
        for need in needs:
            if need.bytes:
                log.info("MUAD will take about %s more in %s", disk.format_size(need.bytes), need.folder)
        disk.require_room("The full MUAD", needs)

    def _count_undecoded(self, folder: Path, task: Task, places: Places) -> int:
        try:
            items = self._items(folder)
        except Refusal:  # it is reported when the split is read
            return 0
        return 0 if is_decoded(items, task, places.cache_dir, CODES) else len(items)


def _numbers(path: Path) -> str:
    digits = re.findall(r"\d+", path.stem.lower().replace("8bit", ""))
    return "_".join(str(int(number)) for number in digits)

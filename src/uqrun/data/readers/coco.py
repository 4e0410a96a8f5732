"""Segmentation data in COCO's JSON, as CVAT and Roboflow export it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy from pycocotools import mask as rle

from uqrun.core.task import OOD
from uqrun.data.directories import Directories
from uqrun.data.layout import SPLIT_OF_NAME, UNSPLIT
from uqrun.data.listing import name_of, normalised
from uqrun.data.masks import DrawnMask, WrongLabels
from uqrun.data.readers.base import Description
from uqrun.data.readers.own import Found, OwnReader, distinct_names
from uqrun.data.sources import Files, Item
from uqrun.errors import Refusal, suggest
from uqrun.storage.files import read_json

BACKGROUND = "background"
PATTERNS = ("annotations/instances*.json", "*/_annotations.coco.json", "_annotations.coco.json")
ANY_JSON = "[!.]*.json"


@dataclass(frozen=True)
class Outlines(DrawnMask):
    size: tuple[int, int]
    shapes: list[tuple[int, Any]] = field(repr=False)  # each label, with polygons or run lengths
    labels: tuple[int, ...]  # in the cache's key, where `file` stands for the shapes

    def draw(self) -> np.ndarray:
        """Smaller objects lie on top of larger ones, and what nothing covers is background."""
        encoded = []
        for label, shape in self.shapes:
            if isinstance(shape, list):
                polygons = [polygon for polygon in shape if len(polygon) >= 6]
                if polygons:
                    encoded.append((label, rle.merge(rle.frPyObjects(polygons, *self.size))))
            elif tuple(shape["size"]) != self.size:
                raise WrongLabels(f"a mask has the size {shape['size']}, not {list(self.size)}")
            elif isinstance(shape["counts"], list):
                encoded.append((label, rle.frPyObjects(shape, *self.size)))
            else:
                encoded.append((label, shape))
        labels = np.zeros(self.size, np.int16)
        for label, runs in sorted(encoded, key=lambda pair: -float(rle.area(pair[1]))):
            labels[rle.decode(runs).astype(bool)] = label
        return labels


@dataclass(kw_only=True)
class Coco(OwnReader):
    """Categories are known by their names, since their ids may differ from file to file."""

    root: Path
    images: str | None
    classes: tuple[str | int, ...] | None  # None takes the categories that have annotations

    longest_side = 512

    def __post_init__(self) -> None:
        self.root = self.root.expanduser()

    def is_absent(self, directories: Directories) -> bool:
        return not self.root.exists()

    def describe(self) -> Description:
        listed = distinct_names("classes", self.classes) if self.classes else sorted(self._used)
        known = [name for name in listed if name != BACKGROUND and name not in self._unknown]
        return Description(classes=[BACKGROUND, *known], segmentation=True)

    def find(self) -> Found:
        labels = {name: label for label, name in enumerate(self.describe().classes)}
        labels |= dict.fromkeys(self._unknown, OOD)
        if unlisted := self._used - labels.keys():
            name = min(unlisted)
            raise Refusal(f"The category {name} is in none of dataset.classes and ood_classes.")
        items: dict[str, list[Item]] = defaultdict(list)
        for file in self._contents:
            items[self._split_of(file)] += self._items(file, labels)
        splits = {
            split: Files(sorted(found, key=lambda item: item.name), skip_bad=self.skip_bad)
            for split, found in items.items()
        }
        return Found(splits, problems=[])

    @cached_property
    def _contents(self) -> dict[Path, dict[str, Any]]:
        files = annotation_files(self.root) or sorted(self.root.glob(ANY_JSON))
        if not files:
            raise Refusal(f"dataset.root: {self.root} has none of {', '.join(PATTERNS)}.")
        return {file: _read(file) for file in files}

    @cached_property
    def _used(self) -> set[str]:
        contents = self._contents.values()
        return {one["category"] for content in contents for one in content["annotations"]}

    @cached_property
    def _unknown(self) -> list[str]:
        names = distinct_names("ood_classes", self.ood_classes)
        if absent := set(names) - self._used:
            name = min(absent)
            hint = suggest(name, self._used)
            raise Refusal(f"dataset.ood_classes: there is no category {name}. {hint}")
        return names

    def _split_of(self, file: Path) -> str:
        words = re.findall(r"[a-z]+", name_of(file, self.root).lower())
        return next((SPLIT_OF_NAME[word] for word in words if word in SPLIT_OF_NAME), UNSPLIT)

    def _items(self, file: Path, labels: dict[str, int]) -> list[Item]:
        content = self._contents[file]
        shapes = defaultdict(list)
        for one in content["annotations"]:
            shapes[one["image_id"]].append((labels[one["category"]], one["segmentation"]))
        folder = self._image_folder(file)
        items = []
        for image in content["images"]:
            path = folder / image["file_name"]
            own = shapes[image["id"]]
            size = (image["height"], image["width"])
            mask = Outlines(file, size, own, tuple(label for label, _ in own))
            name = name_of(path, self.root)
            items.append(Item(name, path, mask, self.grouping.group_of(name, path, folder)))
        return items

    def _image_folder(self, file: Path) -> Path:
        """The first usual one that holds any of the file's images."""
        subset = file.stem.partition("_")[2]
        parent = self.root / (self.images or "images")
        folders = [parent / subset, parent, file.parent, self.root / subset]
        names = [image["file_name"] for image in self._contents[file]["images"][:20]]
        for folder in folders:
            if any((folder / name).is_file() for name in names):
                return folder
        raise Refusal(f"The images of {file} are not found. Set dataset.images to their folder.")


def annotation_files(root: Path) -> list[Path]:
    """Those that have one of the usual names."""
    return next(filter(None, (sorted(root.glob(pattern)) for pattern in PATTERNS)), [])


def _read(file: Path) -> dict[str, Any]:
    """With the name of its `category` in each annotation."""
    try:
        content = read_json(file)
        names = {one["id"]: normalised(str(one["name"])) for one in content["categories"]}
        for image in content["images"]:
            image["height"], image["width"] = int(image["height"]), int(image["width"])
            image["file_name"] = image["file_name"].replace("\\", "/")
        for annotation in content.setdefault("annotations", []):
            annotation["category"] = names[annotation["category_id"]]
            if not annotation.get("segmentation"):
                raise Refusal(f"{file} has boxes without outlines. Export it for segmentation.")
    except (ValueError, KeyError, TypeError) as error:
        raise Refusal(f"{file} is not COCO's JSON ({error!r}).") from error
    return content

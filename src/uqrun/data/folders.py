"""Users' own data: `image_folder` for classification and `mask_folder` for segmentation."""

import logging
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from uqrun.data.augment import Size
from uqrun.data.decoding import UNREADABLE, Codes, Item, decode_files, read_image
from uqrun.data.downloads import Places
from uqrun.data.image_set import ImageSet
from uqrun.data.listing import IMAGES, MASKS, find, name_of, pair, subfolders
from uqrun.data.source import Found, Source
from uqrun.errors import Refusal, suggest
from uqrun.task import IGNORE, MAX_CLASSES, OOD, Task

log = logging.getLogger(__name__)

Byte = Annotated[int, Field(ge=0, le=255)]
Names = tuple[str | int, ...]
SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test", "ood": "ood"}


def _names(setting: str, values: Names) -> list[str]:
    names = [unicodedata.normalize("NFC", str(value)) for value in values]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Refusal(f"dataset.{setting} names {repeated[0]} twice.")
    return names


@dataclass(kw_only=True)
class _Folder(Source):
    root: Path
    size: Size | None = None  # type: ignore[assignment]
    ood_classes: Names = ()

    def _splits(self) -> dict[str, Path]:
        """Each split's folder. Without a `train` folder, the root is the training split."""
        self.root = self.root.expanduser()
        if not self.root.is_dir():
            raise Refusal(f"dataset.root: there is no folder {self.root.absolute()}.")
        splits: dict[str, Path] = {}
        others = []
        for name, path in subfolders(self.root).items():
            if name.lower() not in SPLITS:
                others.append(name)
            elif splits.setdefault(SPLITS[name.lower()], path) != path:
                raise Refusal(f"{path} and {splits[SPLITS[name.lower()]]} are the same split. Remove one of them.")
        if "train" in splits and others:
            raise Refusal(f"{self.root} has folders that are not train, val, test or ood: {', '.join(others)}.")
        if "train" not in splits and splits.keys() - {"ood"}:
            raise Refusal(f"{self.root} has the splits {', '.join(splits)}, but no train folder.")
        return {"train": self.root} | splits

    def _size(self, folder: Path, longest: int) -> Size:
        """The size that is set, or else the commonest among some training images, scaled down to `longest`."""
        if self.size:
            return self.size
        files, sizes = find(folder), Counter[tuple[int, int]]()
        for file in files[:: len(files) // 32 + 1]:
            try:
                sizes[read_image(file, 1).size] += 1
            except UNREADABLE:
                continue  # reported later, with all the other problems
        if not sizes:
            raise Refusal(f"The train split is empty: {folder} has no readable image.")
        width, height = sizes.most_common(1)[0][0]
        scale = min(1, longest / max(width, height))
        return max(1, round(height * scale)), max(1, round(width * scale))

    def _found(self, items: dict[str, list[Item]], problems: list[str], task: Task, cache: Path, codes: Codes) -> Found:
        problems += [f"{self.root}: the {name} split is empty" for name, split in items.items() if not split]
        sets = {name: ImageSet.whole(decode_files(split, task, cache, codes)) for name, split in items.items()}
        seen: dict[int, tuple[str, str]] = {}
        for split, images in sets.items():
            for identity, name in zip(images.identities.tolist(), images.names.tolist()):
                first_split, first = seen.setdefault(identity, (split, name))
                if first_split != split:
                    problems.append(f"{self.root / name}: it is the same image as {self.root / first}")
        return Found(sets, problems)


@dataclass(kw_only=True)
class ImageFolder(_Folder):
    """A folder for each class. `ignore` names the folders to leave out."""

    classes: Names | None = None
    ignore: Names = ()

    def _class_folders(self) -> dict[str, dict[str, Path]]:
        splits = self._splits()
        return {
            split: {name: path for name, path in subfolders(folder).items() if path != splits.get("ood")}
            for split, folder in splits.items()
            if split != "ood"
        }

    def task(self) -> Task:
        present = {name for folders in self._class_folders().values() for name in folders}
        for setting in "ignore", "ood_classes":
            for name in set(_names(setting, getattr(self, setting))) - present:
                raise Refusal(f"dataset.{setting}: there is no class folder {name}. {suggest(name, present)}")
        left_out = {*_names("ignore", self.ignore), *_names("ood_classes", self.ood_classes)}
        classes = _names("classes", self.classes) if self.classes else sorted(present)
        if not present:
            raise Refusal(f"{self.root} has no class folders. Expected ROOT/CLASS/* or ROOT/train/CLASS/*.")
        size = self._size(self._splits()["train"], 224)
        return self.describe([name for name in classes if name not in left_out], size, segmentation=False)

    def read(self, task: Task, places: Places) -> Found:
        splits, problems = self._splits(), []
        labels = {name: label for label, name in enumerate(task.classes)}
        unknown, ignored = _names("ood_classes", self.ood_classes), _names("ignore", self.ignore)
        items: dict[str, list[Item]] = {split: [] for split in splits}

        def add(split: str, folder: Path, label: int) -> None:
            items.setdefault(split, []).extend(Item(name_of(file, self.root), file, label) for file in find(folder))

        for split, folders in self._class_folders().items():
            loose = [path for path in splits[split].glob("[!.]*") if path.suffix.lower() in IMAGES and path.is_file()]
            problems += [f"{path}: it is in no class folder" for path in sorted(loose)]
            for name, folder in folders.items():
                if name in labels:
                    add(split, folder, labels[name])
                elif name in unknown:
                    add("ood", folder, OOD)
                elif name not in ignored:
                    problems.append(f"{folder}: it is in none of dataset.classes, ood_classes and ignore")
        if "ood" in splits:
            add("ood", splits["ood"], OOD)
        trained = {item.label for item in items["train"]}
        problems += [f"the class {name} has no training image" for name in labels if labels[name] not in trained]
        return self._found(items, problems, task, places.cache_dir, Codes({}))


@dataclass(kw_only=True)
class MaskFolder(_Folder):
    """Images and masks, paired by name. A class's id is its position in `classes`, which may be just their number."""

    classes: Names | Annotated[int, Field(ge=2, le=MAX_CLASSES)]
    ignore: tuple[Annotated[int, Field(ge=-1, lt=2**16 - 1)], ...] = (255,)
    colors: tuple[tuple[Byte, Byte, Byte], ...] = ()

    def _labels(self) -> tuple[list[str], dict[int, int]]:
        """The known classes, and the label of each id."""
        names = _names("classes", tuple(range(self.classes)) if isinstance(self.classes, int) else self.classes)
        unknown = set()
        for value, name in zip(self.ood_classes, _names("ood_classes", self.ood_classes)):
            if name not in names and not (isinstance(value, int) and 0 <= value < len(names)):
                raise Refusal(f"dataset.ood_classes: {name} is not in dataset.classes. {suggest(name, names)}")
            unknown.add(names.index(name) if name in names else int(value))
        if 255 in self.ignore and len(names) > 256:
            raise Refusal("dataset.ignore holds 255, which is a class here. Set dataset.ignore=[] or to other ids.")
        known = [raw for raw in range(len(names)) if raw not in unknown and raw not in self.ignore]
        labels = {raw: label for label, raw in enumerate(known)} | dict.fromkeys(unknown, OOD)
        if len(names) == 2 and 1 in labels:
            labels[255] = labels[1]
        # Negative ids, and colours listed after those of the classes, are always ignored.
        ignored = [-1, *self.ignore, *range(len(names), len(self.colors))]
        if self.colors and (len(self.colors) < len(names) or len(set(self.colors)) < len(self.colors)):
            raise Refusal(f"dataset.colors needs a different colour for each of the {len(names)} classes.")
        return [names[raw] for raw in known], labels | dict.fromkeys(ignored, IGNORE)

    def _parts(self, folder: Path) -> tuple[Path, Path]:
        present = {name.lower(): path for name, path in subfolders(folder).items()}
        if not present.keys() >= {"images", "masks"}:
            raise Refusal(f"{folder} needs the folders images and masks, but has: {', '.join(present) or 'none'}.")
        return present["images"], present["masks"]

    def task(self) -> Task:
        classes, labels = self._labels()
        colors = tuple(color for raw, color in enumerate(self.colors) if labels[raw] >= 0)
        size = self._size(self._parts(self._splits()["train"])[0], 512)
        return self.describe(classes, size, segmentation=True, colors=colors)

    def read(self, task: Task, places: Places) -> Found:
        items, problems = {}, []
        for split, folder in self._splits().items():
            images, masks = self._parts(folder)

            def key(path: Path, folder: Path = folder) -> str:
                return name_of(path.with_suffix(""), folder).partition("/")[2].removesuffix(".regions")

            items[split], unpaired = pair(find(images), find(masks, MASKS), key, self.root)
            problems += unpaired
        found = self._found(items, problems, task, places.cache_dir, Codes(self._labels()[1], self.colors))
        if len(task.classes) == 2 and self.ignore == (255,) and not self.colors and _look_binary(found):
            problems.append(
                "some masks hold only 0 and 255, and none has both 1 and 255. If 255 means the class "
                f"{task.classes[1]}, set dataset.ignore=[]; if it means unlabelled, set dataset.ignore=[255,-1]"
            )
        return found


def _look_binary(found: Found) -> bool:
    """Whether the ignored id stands where the second class should, in any of the masks."""
    only_with_first = with_second = False
    for images in found.sets.values():
        image, label, _ = images.entry.tally
        with_ignored = np.isin(image, image[label == IGNORE])
        only_with_first |= bool((label[with_ignored] == 0).any())
        with_second |= bool((label[with_ignored] == 1).any())
    return only_with_first and not with_second

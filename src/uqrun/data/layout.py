"""Where a user's folder keeps its splits, its images and its masks."""

import re
from dataclasses import dataclass
from pathlib import Path

from uqrun.data.listing import subfolders
from uqrun.errors import Refusal, suggest

UNSPLIT = "unsplit"  # stands for the split of images that the user put in none
SPLIT_OF_NAME = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "ood": "ood",
}
IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?)(_dir)?|frames|rgb", re.IGNORECASE)
MASK_FOLDER = re.compile(r"mask|label|^ann|seg|target|truth|(^|_)gt", re.IGNORECASE)


def split_folders(root: Path) -> dict[str, Path]:
    """Where the only split folder is `ood`, or there is none, the root holds the unsplit images."""
    if not root.is_dir():
        raise Refusal(f"dataset.root: there is no folder {root.absolute()}.")
    splits: dict[str, Path] = {}
    others = []
    for name, path in subfolders(root).items():
        split = SPLIT_OF_NAME.get(name.lower())
        if split is None:
            others.append(name)
        elif split in splits:
            raise Refusal(f"{path} and {splits[split]} are the same split. Remove one of them.")
        else:
            splits[split] = path
    if not splits.keys() - {"ood"}:
        return {UNSPLIT: root} | splits
    if others:
        raise Refusal(
            f"{root} has folders that are not train, val, test or ood: {', '.join(others)}. "
            "Move them, or list the files in a CSV file for dataset=manifest."
        )
    return splits


@dataclass(frozen=True)
class Folders:
    """Those of one split. They are the same where the masks lie beside their images."""

    images: Path
    masks: Path


@dataclass(frozen=True)
class MaskLayout:
    """`images` and `masks` are the names that the user gave, if any."""

    images: str | None
    masks: str | None

    def splits(self, root: Path) -> dict[str, Folders]:
        """The splits may lie above the folders of images and masks, or below them."""
        splits = {split: self._within(folder) for split, folder in split_folders(root).items()}
        whole = splits.get(UNSPLIT)
        if whole is None or whole.images == root:
            return splits
        del splits[UNSPLIT]
        mask_splits = split_folders(whole.masks)
        for split, images in split_folders(whole.images).items():
            splits[split] = Folders(images, mask_splits.get(split, whole.masks))
        return splits

    def _within(self, folder: Path) -> Folders:
        present = {name: path for name, path in subfolders(folder).items() if name.lower() != "ood"}
        usual = [name for name in present if IMAGE_FOLDER.fullmatch(name)]
        images = _choose("images", self.images, usual, present, folder)
        if images is None:
            return Folders(folder, folder)

        others = [name for name in present if present[name] != images]
        usual = [name for name in others if MASK_FOLDER.search(name)] or others
        masks = _choose("masks", self.masks, usual, present, folder) if others else None
        return Folders(images, masks or images)


def _choose(
    setting: str, given: str | None, usual: list[str], present: dict[str, Path], parent: Path
) -> Path | None:
    """A folder that has the setting's own name wins over the other usual ones."""
    by_lower_case = {name.lower(): path for name, path in present.items()}
    if given and given.lower() not in by_lower_case:
        hint = suggest(given, present)
        raise Refusal(f"dataset.{setting}: {parent} has no folder {given}. {hint}")
    if chosen := by_lower_case.get((given or setting).lower()):
        return chosen
    if len(usual) > 1:
        raise Refusal(
            f"The {setting} of {parent} could be in any of {', '.join(usual)}. "
            f"Set dataset.{setting} to one of these."
        )
    return present[usual[0]] if usual else None

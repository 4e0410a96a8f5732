"""What the two layouts of users' own folders share."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from uqrun.data.image_set import ImageSet
from uqrun.data.images import UNREADABLE, read_image
from uqrun.data.listing import find_files, normalised, subfolders
from uqrun.data.readers.base import Reader
from uqrun.errors import Refusal

Names = tuple[str | int, ...]

SPLIT_OF_FOLDER = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "ood": "ood",
}
SAMPLED_FOR_SIZE = 32


@dataclass(kw_only=True)
class FolderReader(Reader):
    root: Path
    ood_classes: Names

    def __post_init__(self) -> None:
        self.root = self.root.expanduser()

    def split_folders(self) -> dict[str, Path]:
        """Without a `train` folder, the root is the training split."""
        if not self.root.is_dir():
            raise Refusal(f"dataset.root: there is no folder {self.root.absolute()}.")
        splits: dict[str, Path] = {}
        others = []
        for name, path in subfolders(self.root).items():
            split = SPLIT_OF_FOLDER.get(name.lower())
            if split is None:
                others.append(name)
            elif split in splits:
                raise Refusal(f"{path} and {splits[split]} are the same split. Remove one of them.")
            else:
                splits[split] = path
        if "train" in splits and others:
            names = ", ".join(others)
            raise Refusal(f"{self.root} has folders that are not train, val, test or ood: {names}.")
        if "train" not in splits and splits.keys() - {"ood"}:
            raise Refusal(f"{self.root} has the splits {', '.join(splits)}, but no train folder.")
        return {"train": self.root} | splits

    def find_problems(self, sets: dict[str, ImageSet]) -> list[str]:
        problems = []
        first_seen: dict[int, tuple[str, str]] = {}
        for split, images in sets.items():
            if not len(images) and not images.entry.problems:
                problems.append(f"{self.root}: the {split} split is empty")
            for identity, name in zip(images.identities.tolist(), images.names.tolist()):
                first_split, first_name = first_seen.setdefault(identity, (split, name))
                if first_split != split:
                    twin = self.root / first_name
                    problems.append(f"{self.root / name}: it is the same image as {twin}")
        return problems


def distinct_names(setting: str, values: Iterable[str | int]) -> list[str]:
    names = [normalised(str(value)) for value in values]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise Refusal(f"dataset.{setting} names {repeated[0]} twice.")
    return names


def commonest_size(folder: Path, longest_side: int) -> tuple[int, int]:
    """The height and width that most of some sampled images have, scaled down if need be."""
    files = find_files(folder)
    sizes: Counter[tuple[int, int]] = Counter()
    for file in files[:: len(files) // SAMPLED_FOR_SIZE + 1]:
        try:
            image = read_image(file, channels=1)
        except UNREADABLE:
            continue  # it is reported later, with all the other problems
        sizes[image.height, image.width] += 1
    if not sizes:
        raise Refusal(f"The train split is empty: {folder} has no readable image.")
    height, width = max(sizes, key=sizes.__getitem__)
    scale = min(1, longest_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))

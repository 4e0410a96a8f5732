"""Public segmentation sets that users fetch themselves. A YAML file gives the layout."""

from dataclasses import dataclass, replace
from pathlib import Path

from uqrun.data.directories import Directories
from uqrun.data.listing import find_files, name_of
from uqrun.data.readers.base import Listing
from uqrun.data.readers.own_masks import MaskReader
from uqrun.data.sources import Files, Item
from uqrun.errors import Refusal


@dataclass(kw_only=True)
class Benchmark(MaskReader):
    """`images`, `masks` and `names` are paths within `folder`, in which {split} is filled in."""

    folder: str
    source: str  # where to get it
    splits: dict[str, str]  # the data set's own name for each
    images: str
    masks: str
    names: str | None  # a text file with a split's names; without one, it has all its folder's
    image_ending: str
    mask_ending: str

    def sample_files(self) -> list[Path]:
        return []

    def default_size(self) -> tuple[int, int]:
        raise Refusal("dataset.size or dataset.tile must be set.")

    def is_absent(self, directories: Directories) -> bool:
        return directories.find(self.folder) is None

    def list_splits(self, directories: Directories) -> Listing:
        root = directories.find(self.folder)
        if root is None:
            raise Refusal(
                f"{self.folder} has no automatic download. Fetch it from {self.source} "
                f"and unpack it at {directories.data_dir / self.folder}."
            )
        mask_ids = replace(self.mask_ids(), trusted=True)
        return Listing(
            {
                split: Files(self._items(root, own_name), mask_ids, skip_bad=self.skip_bad)
                for split, own_name in self.splits.items()
            }
        )

    def _items(self, root: Path, split: str) -> list[Item]:
        images = root / self.images.format(split=split)
        masks = root / self.masks.format(split=split)
        if self.names:
            stems = (root / self.names.format(split=split)).read_text(encoding="utf-8").split()
        else:
            files = find_files(images)
            stems = [name_of(file, images).removesuffix(self.image_ending) for file in files]
        items = []
        for stem in stems:
            image = images / (stem + self.image_ending)
            name = name_of(image, root)
            group = self.grouping.group_of(name, image, images)
            items.append(Item(name, image, masks / (stem + self.mask_ending), group))
        return items

"""What all readers of users' own data share."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from uqrun.data.directories import Directories
from uqrun.data.groups import Grouping
from uqrun.data.images import UNREADABLE, read_image
from uqrun.data.listing import normalised
from uqrun.data.readers.base import Listing, Reader
from uqrun.data.sources import Files, Item
from uqrun.errors import Refusal

Names = tuple[str | int, ...]

SAMPLED_FOR_SIZE = 32


@dataclass(frozen=True)
class Found:
    splits: dict[str, Files]
    problems: list[str]


@dataclass(kw_only=True)
class OwnReader(Reader):
    group: str | None
    skip_bad: bool
    ood_classes: Names

    longest_side = 224  # of the default size

    def find(self) -> Found:
        raise NotImplementedError

    def list_splits(self, directories: Directories) -> Listing:
        return Listing(dict(self.found.splits), list(self.found.problems), is_users_own=True)

    def default_size(self) -> tuple[int, int]:
        splits = self.found.splits
        files = splits.get("train") or next(iter(splits.values()))
        height, width = _commonest_size(list(files.items))
        scale = min(1, self.longest_side / max(height, width))
        return max(1, round(height * scale)), max(1, round(width * scale))

    @cached_property
    def found(self) -> Found:
        return self.find()

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping(self.group)


def distinct_names(setting: str, values: Iterable[str | int]) -> list[str]:
    names = [normalised(str(value)) for value in values]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise Refusal(f"dataset.{setting} names {repeated[0]} twice.")
    return names


def _commonest_size(items: list[Item]) -> tuple[int, int]:
    """The height and width that most of some sampled images have."""
    sizes: Counter[tuple[int, int]] = Counter()
    cause = "there is none"
    for item in items[:: len(items) // SAMPLED_FOR_SIZE + 1]:
        try:
            image = read_image(item.image, channels=1)
            sizes[image.height, image.width] += 1
        except UNREADABLE as error:
            cause = f"{item.image}: {error}"  # it is reported later, unless all are like it
    if not sizes:
        raise Refusal(f"No image could be read: {cause}.")
    return max(sizes, key=sizes.__getitem__)

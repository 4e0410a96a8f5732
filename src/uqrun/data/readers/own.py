"""What all readers of users' own data share."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from uqrun.core.pieces import fitted_within
from uqrun.core.task import MAX_PIXELS
from uqrun.data.bands import read_bands
from uqrun.data.directories import Directories
from uqrun.data.groups import Grouping
from uqrun.data.images import UNREADABLE, open_upright
from uqrun.data.layout import UNSPLIT
from uqrun.data.listing import normalised
from uqrun.data.readers.base import Listing, Reader
from uqrun.data.sources import Files
from uqrun.errors import Refusal

Names = tuple[str | int, ...]

SAMPLED_FILES = 32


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

    def sample_files(self) -> list[Path]:
        splits = self.found.splits
        first = splits.get("train") or splits.get(UNSPLIT) or next(iter(splits.values()), None)
        items = first.items if first else []
        return [item.image for item in items[:: len(items) // SAMPLED_FILES + 1]]

    def default_size(self) -> tuple[int, int]:
        return fitted_within(_commonest_size(self.sample_files()), self.longest_side)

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


def _commonest_size(files: list[Path]) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    cause = "there is none"
    for file in files:
        try:
            bands = read_bands(file, MAX_PIXELS)
            image = bands.values[0] if bands else np.asarray(open_upright(file, MAX_PIXELS))
            sizes[image.shape[0], image.shape[1]] += 1
        except UNREADABLE as error:
            cause = f"{file}: {error}"  # it is reported later, unless all are like it
    if not sizes:
        raise Refusal(f"No image could be read: {cause}.")
    return max(sizes, key=sizes.__getitem__)

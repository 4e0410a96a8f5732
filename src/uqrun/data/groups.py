"""Groups: the images of one patient, site or clip, which are not independent of each other."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
lazy from scipy.sparse import coo_array, csgraph

from uqrun.data.listing import name_of
from uqrun.errors import Refusal

BY_FOLDER = "folder"
HOW_TO_REGROUP = (
    "Set dataset.group to a regular expression that names each image's patient, site or clip, "
    "or to null if the images are independent."
)


@dataclass(frozen=True)
class Grouping:
    rule: str | None  # `folder`, or a regular expression

    def __post_init__(self) -> None:
        if self.rule in (None, BY_FOLDER):
            return
        try:
            pattern = re.compile(str(self.rule))
        except re.error as error:
            raise Refusal(f"dataset.group is not a regular expression: {error}.") from error
        if not pattern.groups:
            raise Refusal("dataset.group needs brackets around the part that names the group.")

    def group_of(self, name: str, file: Path, folder: Path) -> str:
        """`folder` is that of the file's class, or of all images. An image in no group gets ""."""
        if self.rule is None:
            return ""
        if self.rule == BY_FOLDER:
            subfolder, slash, _ = name_of(file, folder).partition("/")
            return subfolder if slash else ""
        found = re.search(self.rule, name)
        if not found or not found[1]:
            raise Refusal(f"dataset.group={self.rule} finds no group in {name}.")
        return found[1]


def numbered(groups: np.ndarray) -> np.ndarray:
    """A number from 0 for each image's group, in order of appearance. One in none has its own."""
    numbers: dict[str | int, int] = {}
    keys = (group or position for position, group in enumerate(groups.tolist()))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def inseparable(groups: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """As `numbered`, but groups that share an image are one."""
    numbers = numbered(groups)
    _, first_with_identity, identity = np.unique(identities, return_index=True, return_inverse=True)
    twins_numbers = numbers[first_with_identity[identity]]
    count = numbers.max() + 1
    links = coo_array((np.ones(len(numbers)), (numbers, twins_numbers)), shape=(count, count))
    _, components = csgraph.connected_components(links, directed=False)
    return components[numbers]

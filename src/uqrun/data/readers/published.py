"""What the readers of public data sets share."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from uqrun.data.directories import require_whole
from uqrun.data.pairing import pair
from uqrun.data.sources import ImageArrays, Item
from uqrun.errors import Refusal, listed

IMAGES_AT_ONCE = 4096


def paired_by_stem(
    folder: Path, images: list[Path], masks: list[Path], published_count: int | None
) -> list[Item]:
    """A stem ends at the first dot. Without `published_count`, a part of the split will do."""

    def stem(path: Path) -> str:
        return path.name.partition(".")[0]

    pairing = pair(images, masks, stem, root=folder.parent)
    if published_count:
        require_whole(folder, len(pairing.items), published_count)
    if pairing.problems or not pairing.items:
        heading = f"{folder} is incomplete. Delete it and unpack it again."
        raise Refusal(listed(heading, pairing.problems))
    return pairing.items


def with_numbered_names(
    split: str, images: np.ndarray, labels: np.ndarray
) -> Iterator[ImageArrays]:
    """For images that have no names of their own."""
    names = [f"{split}/{number:05d}" for number in range(len(images))]
    for start in range(0, len(images), IMAGES_AT_ONCE):
        part = slice(start, start + IMAGES_AT_ONCE)
        yield ImageArrays(names[part], images[part], labels[part])

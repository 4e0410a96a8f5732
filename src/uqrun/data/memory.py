"""Which images a run used for what, so that scoring its weights again leaks nothing."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uqrun.data.image_set import ImageSet
from uqrun.data.joined_entry import JoinedEntry
from uqrun.data.splits import Splits

log = logging.getLogger(__name__)

USED = ("train", "val", "calib")  # from the most intimately to the least


@dataclass(frozen=True)
class SplitMemory:
    """For each split, the identities and the names of its images, in their order."""

    identities: dict[str, np.ndarray]
    names: dict[str, np.ndarray]

    @classmethod
    def of(cls, splits: Splits) -> "SplitMemory":
        sets = splits.by_name()
        return cls(
            identities={split: images.identities for split, images in sets.items()},
            names={split: images.names for split, images in sets.items()},
        )

    @classmethod
    def merged(cls, memories: Sequence["SplitMemory"]) -> "SplitMemory":
        """An image that any of them used counts as used, in the way that leaks the most."""
        identities: dict[str, np.ndarray] = {}
        names: dict[str, np.ndarray] = {}
        for split in dict.fromkeys([*USED, *(name for one in memories for name in one.identities)]):
            having = [memory for memory in memories if split in memory.identities]
            identities[split] = np.zeros(0, np.int64)
            names[split] = np.zeros(0, str)
            for memory in having:
                others = [one for one in memories if one is not memory]
                more_used = USED[: USED.index(split)] if split in USED else USED
                taken = [one.identities[used] for one in others for used in more_used]
                is_new = ~np.isin(
                    memory.identities[split], np.concatenate([identities[split], *taken])
                )
                identities[split] = np.append(identities[split], memory.identities[split][is_new])
                names[split] = np.append(names[split], memory.names[split][is_new])
        return cls(identities, names)

    def to_arrays(self) -> dict[str, np.ndarray]:
        identities = {f"identities/{split}": array for split, array in self.identities.items()}
        return identities | {f"names/{split}": array for split, array in self.names.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "SplitMemory":
        fields: dict[str, dict[str, np.ndarray]] = {"identities": {}, "names": {}}
        for key, array in arrays.items():
            field, _, split = key.partition("/")
            fields[field][split] = array
        return cls(**fields)

    def lines(self) -> Iterator[tuple[str, str]]:
        """Each image's name and split."""
        for split, names in self.names.items():
            yield from ((name, split) for name in names.tolist())


def keep_splits(usual: Splits, memory: SplitMemory) -> Splits:
    """The images of `usual`, each in the split that it had.

    A new image keeps its usual split, unless the test images are drawn: then it is one of them.
    """
    sets = usual.by_name()
    if all(
        np.array_equal(sets[split].identities, memory.identities.get(split, ())) for split in sets
    ):
        return usual
    entry = JoinedEntry(list(sets.values()))
    usual_splits = [split for split, images in sets.items() for _ in range(len(images))]
    places = _remembered_places(entry, usual_splits, memory)
    if not any(split in USED for split, _ in places.values()):
        return usual  # it is other data altogether, and may need a val and a calib of its own

    ranked: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for index, usual_split in enumerate(usual_splits):
        is_from_the_pool = usual_split in usual.drawn_from_train
        split_if_new = (
            "test" if is_from_the_pool and "test" in usual.drawn_from_train else usual_split
        )
        split, position = places.get(index, (split_if_new, np.inf))
        ranked[split].append((position, index))
    log.info(
        "%d images keep the split that they had, and %d are new",
        len(places),
        len(entry) - len(places),
    )

    def images_of(split: str) -> ImageSet:
        indices = [index for _, index in sorted(ranked[split])]
        return ImageSet(entry, np.array(indices, dtype=np.int64))

    tests = [split for split in usual.tests if split == "test" or ranked[split]]
    return Splits(
        train=images_of("train"),
        val=images_of("val"),
        calib=images_of("calib"),
        tests={split: images_of(split) for split in tests},
        drawn_from_train=usual.drawn_from_train,
    )


def _remembered_places(
    entry: JoinedEntry, usual_splits: list[str], memory: SplitMemory
) -> dict[int, tuple[str, int]]:
    """The split and the position that each known image had, by its index in `entry`."""
    by_identity: dict[int, tuple[str, int]] = {}
    by_name: dict[str, tuple[str, int]] = {}
    for split in memory.identities:  # those that were used come first, and so win
        remembered = zip(memory.identities[split].tolist(), memory.names[split].tolist())
        for position, (identity, name) in enumerate(remembered):
            by_identity.setdefault(identity, (split, position))
            by_name.setdefault(name, (split, position))

    identities = entry.identities.tolist()
    present = set(identities)
    places = {}
    for index, (identity, name) in enumerate(zip(identities, entry.names.tolist())):
        place = by_identity.get(identity)
        if place is None and name in by_name:
            # A file that was edited or saved again has its name still, and its old pixels are gone.
            split, position = by_name[name]
            if memory.identities[split][position] not in present:
                place = by_name[name]
        if place is None:
            continue
        split, position = place
        if split not in USED and split != usual_splits[index]:
            split = "test" if usual_splits[index] in USED else usual_splits[index]
        places[index] = (split, position)
    return places

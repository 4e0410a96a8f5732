"""Which images a run used for what, so that scoring its weights again leaks nothing."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uqrun.data.image_set import ImageSet
from uqrun.data.joined_entry import JoinedEntry
from uqrun.data.layout import SPLIT_OF_NAME
from uqrun.data.splits import Splits

log = logging.getLogger(__name__)

USED = ("train", "val", "calib")  # from the most intimately to the least


@dataclass(frozen=True)
class SplitMemory:
    """For each split, the identities, the names and the groups of its images, in their order."""

    identities: dict[str, np.ndarray]
    names: dict[str, np.ndarray]
    groups: dict[str, np.ndarray]

    @classmethod
    def of(cls, splits: Splits) -> SplitMemory:
        sets = splits.by_name()
        return cls(
            identities={split: images.identities for split, images in sets.items()},
            names={split: images.names for split, images in sets.items()},
            groups={split: images.groups for split, images in sets.items()},
        )

    @classmethod
    def merged(cls, memories: Sequence[SplitMemory]) -> SplitMemory:
        """An image that any of them used counts as used, in the way that leaks the most."""
        merged = cls(identities={}, names={}, groups={})
        for split in dict.fromkeys([*USED, *(name for one in memories for name in one.identities)]):
            more_used = USED[: USED.index(split)] if split in USED else USED
            for memory in memories:
                if split not in memory.identities:
                    continue
                taken = [merged.identities[used] for used in more_used]
                taken.append(merged.identities.get(split, np.zeros(0, np.int64)))
                is_new = ~np.isin(memory.identities[split], np.concatenate(taken))
                for name, by_split in vars(merged).items():
                    new = vars(memory)[name][split][is_new]
                    by_split[split] = np.concatenate([by_split.get(split, new[:0]), new])
        return merged

    def used(self) -> dict[int, str]:
        """The name of each image that was trained or fitted on, by its identity."""
        return {
            identity: name
            for split in USED
            for identity, name in zip(self.identities[split].tolist(), self.names[split].tolist())
        }

    def recognises(self, images: ImageSet) -> bool:
        """Whether any of them may have been trained or fitted on, by its pixels or its name."""
        used = self.used()
        used_names = {_without_split(name) for name in used.values()}
        has_a_name = not used_names.isdisjoint(map(_without_split, images.names.tolist()))
        return has_a_name or not used.keys().isdisjoint(images.identities.tolist())

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{name}/{split}": array
            for name, by_split in vars(self).items()
            for split, array in by_split.items()
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> SplitMemory:
        memory = cls(identities={}, names={}, groups={})
        for key, array in arrays.items():
            name, _, split = key.partition("/")
            vars(memory)[name][split] = array
        return memory

    def lines(self) -> Iterator[tuple[str, str, str]]:
        """Each image's name, split and group."""
        for split, names in self.names.items():
            for name, group in zip(names.tolist(), self.groups[split].tolist()):
                yield name, split, group


def keep_splits(usual: Splits, memory: SplitMemory, *, trains_on: bool) -> Splits:
    """The images of `usual`, each in the split that it had.

    A new image joins its group, if that was trained or fitted on. Otherwise it keeps its usual
    split, unless the test images are drawn and nothing `trains_on`: then it is one of them.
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
        log.info("None of the images that the weights were trained or fitted on is here")
        return usual  # it is other data altogether, and may need a val and a calib of its own
    _log_matches(entry, places, memory)

    split_of_group = {
        group: split for split in reversed(USED) for group in memory.groups[split] if group
    }
    ranked: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for index, usual_split in enumerate(usual_splits):
        is_spare = not trains_on and {usual_split, "test"} <= set(usual.drawn_from_train)
        split_if_new = "test" if is_spare else usual_split
        if usual_split in (*USED, "test"):
            split_if_new = split_of_group.get(entry.groups[index], split_if_new)
        split, position = places.get(index, (split_if_new, np.inf))
        ranked[split].append((position, index))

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


def _log_matches(
    entry: JoinedEntry, places: dict[int, tuple[str, int]], memory: SplitMemory
) -> None:
    remembered = np.concatenate(list(memory.identities.values()))
    by_name_alone = len(places) - np.isin(entry.identities, remembered).sum()
    new = len(entry) - len(places)
    log.info("%d images keep the split that they had, and %d are new", len(places), new)
    if by_name_alone:
        log.warning(
            "%d of them have an old name and new pixels, and are taken as edited. "
            "If they are other images, score them with +tests.NAME.root=FOLDER",
            by_name_alone,
        )


def _without_split(name: str) -> str:
    """A file that has moved to another split's folder is still known by its name."""
    return "/".join(part for part in name.split("/") if part.lower() not in SPLIT_OF_NAME)


def _remembered_places(
    entry: JoinedEntry, usual_splits: list[str], memory: SplitMemory
) -> dict[int, tuple[str, int]]:
    """The split and the position that each known image had, by its index in `entry`."""
    by_identity: dict[int, tuple[str, int]] = {}
    by_name: dict[str, tuple[str, int]] = {}
    by_bare_name: dict[str, tuple[str, int]] = {}
    for split in memory.identities:  # those that were used come first, and so win
        remembered = zip(memory.identities[split].tolist(), memory.names[split].tolist())
        for position, (identity, name) in enumerate(remembered):
            by_identity.setdefault(identity, (split, position))
            by_name.setdefault(name, (split, position))
            by_bare_name.setdefault(_without_split(name), (split, position))

    identities = entry.identities.tolist()
    present = set(identities)
    places = {}
    for index, (identity, name) in enumerate(zip(identities, entry.names.tolist())):
        place = by_identity.get(identity)
        namesake = by_name.get(name) or by_bare_name.get(_without_split(name))
        if place is None and namesake:
            # A file that was edited or saved again has its name still, and its old pixels are gone.
            split, position = namesake
            if memory.identities[split][position] not in present:
                place = namesake
        if place is None:
            continue
        split, position = place
        if split not in USED and split != usual_splits[index]:
            split = "test" if usual_splits[index] in USED else usual_splits[index]
        places[index] = (split, position)
    return places

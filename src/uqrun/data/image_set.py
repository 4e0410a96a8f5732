"""A set of images, and its batches on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from uqrun.core.task import OOD, UNCLASSED, Task, is_known
from uqrun.data.cache_entry import CacheEntry, bytes_per_image
from uqrun.data.groups import numbered
from uqrun.data.prefetch import prefetched
from uqrun.data.shifts import Shift
from uqrun.storage.files import digest

# How large a set may be to stay on the device. On the CPU the file cache is nearly as good.
RESIDENT_BYTES_ON_CPU = 2**26
RESIDENT_BYTES_ON_GPU = 2**32
RESIDENT_SHARE_OF_FREE_MEMORY = 1 / 8

Pair = tuple[Tensor, Tensor]  # images and their labels


@dataclass(frozen=True)
class ImageSet:
    """Some images of a cache entry. A position counts within the set, an index within the entry."""

    entry: CacheEntry
    indices: np.ndarray
    shift: Shift | None = None
    _resident: dict[torch.device, Pair] = field(default_factory=dict)

    @classmethod
    def whole(cls, entry: CacheEntry) -> ImageSet:
        return cls(entry, np.arange(len(entry)))

    def __len__(self) -> int:
        return len(self.indices)

    def subset(self, chosen: np.ndarray) -> ImageSet:
        """`chosen` is a mask over the positions."""
        return ImageSet(self.entry, self.indices[chosen], self.shift)

    def shifted(self, shift: Shift) -> ImageSet:
        """It shares this set's copy on the device."""
        return replace(self, shift=shift)

    @property
    def task(self) -> Task:
        return self.entry.task

    @cached_property
    def names(self) -> np.ndarray:
        return self.entry.names[self.indices]

    @property
    def identities(self) -> np.ndarray:
        return self.entry.identities[self.indices]

    @cached_property
    def groups(self) -> np.ndarray:
        """The name of each image's group, which is empty if it has none."""
        return self.entry.groups[self.indices]

    @cached_property
    def group_numbers(self) -> np.ndarray | None:
        """None if no image is in a group."""
        return numbered(self.groups) if (self.groups != "").any() else None

    @cached_property
    def shares_of_group(self) -> np.ndarray:
        """Each image's weight, such that the labelled images of any group add up to 1."""
        if self.group_numbers is None:
            return np.ones(len(self))
        labelled = np.bincount(self.group_numbers, weights=self.known_counts > 0)
        return 1 / labelled.clip(min=1)[self.group_numbers]

    def weights_by_class(self, positions: slice) -> np.ndarray:
        """[images, C]: what one label weighs, if those of a class weigh 1 in a group or an image.

        The images of a group that hold the class weigh the same.
        """
        position, label, weight = self._class_weights
        wanted = np.arange(len(self))[positions]
        chosen = (position >= wanted[0]) & (position <= wanted[-1])
        table = np.zeros((len(wanted), len(self.task.classes)))
        table[position[chosen] - wanted[0], label[chosen]] = weight[chosen]
        return table

    @cached_property
    def _class_weights(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With an element for each class in each image: its position, label and weight."""
        counts = self.entry.label_counts
        position_of = np.full(len(self.entry), -1)
        position_of[self.indices] = np.arange(len(self))
        chosen = (position_of[counts.image] >= 0) & is_known(counts.label)
        position = position_of[counts.image[chosen]]
        label = counts.label[chosen]
        unit = position if self.group_numbers is None else self.group_numbers[position]
        pairs = unit * len(self.task.classes) + label
        _, which, images_in_unit = np.unique(pairs, return_inverse=True, return_counts=True)
        return position, label, 1 / (counts.count[chosen] * images_in_unit[which])

    @cached_property
    def known_counts(self) -> np.ndarray:
        """How many known labels each image has."""
        return self._by_image(is_known(self.entry.label_counts.label))

    @property
    def unknown_counts(self) -> np.ndarray:
        return self._by_image(self.entry.label_counts.label == OOD)

    def _by_image(self, counted: np.ndarray) -> np.ndarray:
        counts = self.entry.label_counts
        weights = counts.count * counted
        return np.bincount(counts.image, weights, minlength=len(self.entry))[self.indices]

    @cached_property
    def label_sizes(self) -> list[tuple[int, int]]:
        return [(height, width) for height, width in self.entry.label_sizes[self.indices].tolist()]

    @property
    def needs_enlarging(self) -> bool:
        """A rotation turns the masks too, and does that at the working size."""
        is_rotated = self.shift and self.shift.role.is_rotated
        if is_rotated or self.task.tiled or not self.task.keeps_masks_size:
            return False
        return any(size != self.task.size for size in self.label_sizes)

    @property
    def decoded_hashes(self) -> np.ndarray:
        return self.entry.decoded_hashes[self.indices]

    @cached_property
    def fingerprint(self) -> str:
        """Depends on the pixels and the labels, and not on where the files are."""
        return digest(self.decoded_hashes.tobytes(), self.shift.set_name if self.shift else "")

    @cached_property
    def class_counts(self) -> np.ndarray:
        """How many images or pixels each class has."""
        counts = self.entry.label_counts
        chosen = np.isin(counts.image, self.indices) & is_known(counts.label)
        classes = len(self.task.classes)
        return np.bincount(counts.label[chosen], weights=counts.count[chosen], minlength=classes)

    @cached_property
    def unknown_count(self) -> int:
        return self._count_of(OOD)

    @cached_property
    def has_only_unknown_labels(self) -> bool:
        negatives = self.class_counts.sum() + self._count_of(UNCLASSED)
        return self.unknown_count > 0 and not negatives

    def _count_of(self, label: int) -> int:
        counts = self.entry.label_counts
        chosen = np.isin(counts.image, self.indices) & (counts.label == label)
        return int(counts.count[chosen].sum())

    def in_order(self, batch_size: int) -> list[np.ndarray]:
        """All the positions, cut into batches."""
        positions = np.arange(len(self))
        return [positions[start : start + batch_size] for start in positions[::batch_size]]

    def batches(self, order: Sequence[np.ndarray], device: torch.device) -> Iterator[Pair]:
        """Images and int64 labels, for each array of positions in `order`."""
        if not order:
            return
        pairs = self._select(order, device) if self._fits(device) else self._stream(order, device)
        for images, labels in pairs:
            if self.shift:
                yield self.shift(images, labels.long())
            else:
                yield images, labels.long()

    def _select(self, order: Sequence[np.ndarray], device: torch.device) -> Iterator[Pair]:
        if device not in self._resident:
            images, labels = self._read(np.arange(len(self)), pin=False)
            self._resident[device] = images.to(device), labels.to(device)
        images, labels = self._resident[device]
        # One copy of the positions to the device serves all the batches.
        all_positions = torch.from_numpy(np.concatenate(order)).to(device)
        for positions in all_positions.split([len(positions) for positions in order]):
            yield images.index_select(0, positions), labels.index_select(0, positions)

    def _stream(self, order: Sequence[np.ndarray], device: torch.device) -> Iterator[Pair]:
        read = partial(self._read, pin=device.type == "cuda")
        for images, labels in prefetched(read, order, threads=2):
            yield images.to(device, non_blocking=True), labels.to(device, non_blocking=True)

    def _read(self, positions: np.ndarray, *, pin: bool) -> Pair:
        images = torch.from_numpy(self.entry.images(self.indices[positions]))
        labels = torch.from_numpy(self.entry.labels(self.indices[positions]))
        if pin:
            return images.pin_memory(), labels.pin_memory()
        return images, labels

    def _fits(self, device: torch.device) -> bool:
        if device in self._resident:
            return True
        room: float = RESIDENT_BYTES_ON_CPU
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            room = min(free * RESIDENT_SHARE_OF_FREE_MEMORY, RESIDENT_BYTES_ON_GPU)
        return len(self) * bytes_per_image(self.task) <= room

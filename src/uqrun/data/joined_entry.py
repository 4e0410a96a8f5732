"""Several sets of images as one entry, so that images can move between a data set's own splits."""

from collections.abc import Callable, Sequence

import numpy as np

from uqrun.data.cache_entry import CacheEntry, LabelCounts
from uqrun.data.image_set import ImageSet


class JoinedEntry(CacheEntry):
    """Its indices run through the first set, then through the second, and so on."""

    def __init__(self, sets: Sequence[ImageSet]) -> None:
        self._sets = sets
        self._starts = np.cumsum([0, *map(len, sets)])
        self.task = sets[0].task
        self.names = np.concatenate([images.names for images in sets])
        self.groups = np.concatenate([images.groups for images in sets])
        self.label_sizes = np.concatenate(
            [images.entry.label_sizes[images.indices] for images in sets]
        )
        self.identities = np.concatenate([images.identities for images in sets])
        self.decoded_hashes = np.concatenate([images.decoded_hashes for images in sets])
        counts = [_label_counts(images, start) for images, start in zip(sets, self._starts)]
        self.label_counts = LabelCounts(*np.concatenate(counts, axis=1))

    def images(self, indices: np.ndarray) -> np.ndarray:
        return self._gather(indices, lambda entry, own: entry.images(own))

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return self._gather(indices, lambda entry, own: entry.labels(own))

    def own_image(self, index: int) -> np.ndarray:
        entry, own = self._locate(index)
        return entry.own_image(own)

    def own_labels(self, index: int) -> np.ndarray:
        entry, own = self._locate(index)
        return entry.own_labels(own)

    def _locate(self, index: int) -> tuple[CacheEntry, int]:
        owner = int(np.searchsorted(self._starts, index, side="right")) - 1
        images = self._sets[owner]
        return images.entry, images.indices[index - self._starts[owner]]

    def _gather(
        self, indices: np.ndarray, read: Callable[[CacheEntry, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        parts = []
        for owner in np.unique(owners):
            images = self._sets[owner]
            positions = indices[owners == owner] - self._starts[owner]
            parts.append(read(images.entry, images.indices[positions]))
        by_owner = np.argsort(owners, kind="stable")
        return np.concatenate(parts)[np.argsort(by_owner)]


def _label_counts(images: ImageSet, start: int) -> np.ndarray:
    counts = images.entry.label_counts
    position_of_index = np.full(len(images.entry), -1)
    position_of_index[images.indices] = np.arange(len(images))
    positions = position_of_index[counts.image]
    inside = positions >= 0
    return np.stack([start + positions[inside], counts.label[inside], counts.count[inside]])

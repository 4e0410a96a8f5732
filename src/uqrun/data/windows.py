"""Under `dataset.tile`, a set of images of any sizes as a set of windows of one size."""

from dataclasses import replace
from itertools import product

import numpy as np

from uqrun.core.pieces import Size, Span, Window, cut, evenly_spaced, padded, tiles
from uqrun.core.task import IGNORE
from uqrun.data.cache_entry import CacheEntry
from uqrun.data.image_set import ImageSet


class WindowEntry(CacheEntry):
    """Its indices run through the first image's windows, then through the second's, and so on."""

    def __init__(self, images: ImageSet, by_image: list[list[Window]], size: Size) -> None:
        self.task = replace(images.task, size=size)
        self.by_image = by_image
        counts = [len(windows) for windows in by_image]
        self.first_indices = np.cumsum([0, *counts])
        self._source = images.entry
        self._owners = images.indices.repeat(counts)
        self._windows = [*windows for windows in by_image]

    def __len__(self) -> int:
        return len(self._windows)

    def images(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self._image(index) for index in indices])

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self._labels(index) for index in indices])

    def _image(self, index: int) -> np.ndarray:
        whole = self._source.own_image(self._owners[index])
        return padded(cut(whole, self._windows[index], self.task.size), self.task.size)

    def _labels(self, index: int) -> np.ndarray:
        """Those outside the window's kept part are ignored, so that each counts once."""
        rows, columns = self._windows[index]
        whole = self._source.own_labels(self._owners[index])
        kept = whole[rows.start : rows.stop, columns.start : columns.stop]
        top, left = rows.start - rows.origin, columns.start - columns.origin
        labels = np.full(self.task.size, IGNORE, np.int16)
        labels[top : top + kept.shape[0], left : left + kept.shape[1]] = kept
        return labels


def tiles_of(images: ImageSet) -> WindowEntry:
    tile = images.task.size
    return WindowEntry(images, [tiles(size, tile) for size in images.label_sizes], tile)


def for_evaluation(images: ImageSet) -> ImageSet:
    is_cut_up = isinstance(images.entry, WindowEntry)
    return ImageSet.whole(tiles_of(images)) if images.task.tiled and not is_cut_up else images


def for_training(images: ImageSet) -> ImageSet:
    """Regions a tile apart and up to two tiles wide, within which augmentation picks each crop."""
    if not images.task.tiled:
        return images
    tile = images.task.size
    usual_size = np.median(images.label_sizes, axis=0)
    height, width = usual_size.clip(tile, np.multiply(tile, 2)).astype(int).tolist()

    def spans(length: int, side: int, step: int) -> list[Span]:
        origins = evenly_spaced(length, side, largest_step=step)
        return [Span(origin, origin, min(origin + side, length)) for origin in origins]

    regions = [
        [Window(*pair) for pair in product(*map(spans, size, (height, width), tile))]
        for size in images.label_sizes
    ]
    return ImageSet.whole(WindowEntry(images, regions, (height, width)))

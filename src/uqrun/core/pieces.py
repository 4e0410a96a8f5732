"""Cutting a large image into windows, and putting what comes of them together again."""

import math
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

Size = tuple[int, int]
OVERLAP = 0.25  # of a tile's side, at least


class Span(NamedTuple):
    """Along one side of the image. Of the window that begins at `origin`, `start:stop` is kept."""

    origin: int
    start: int
    stop: int


class Window(NamedTuple):
    rows: Span
    columns: Span


@dataclass(frozen=True, kw_only=True)
class Piece:
    """Says that a batch holds windows of one image. Their kept parts cover each pixel once."""

    size: Size  # of the whole image
    windows: list[Window]
    is_first: bool
    is_last: bool

    @property
    def is_whole(self) -> bool:
        return self.is_first and self.is_last and len(self.windows) == 1


def in_pieces(size: Size, windows: list[Window], at_once: int) -> list[Piece]:
    return [
        Piece(
            size=size,
            windows=windows[start : start + at_once],
            is_first=start == 0,
            is_last=start + at_once >= len(windows),
        )
        for start in range(0, len(windows), at_once)
    ]


def tiles(size: Size, tile: Size) -> list[Window]:
    """Overlapping windows. A pixel is kept from the one in which it lies nearest the middle."""

    def spans(length: int, side: int) -> list[Span]:
        origins = evenly_spaced(length, side, largest_step=side * (1 - OVERLAP))
        cuts = [(first + side + second) // 2 for first, second in pairwise(origins)]
        return [Span(*span) for span in zip(origins, [0, *cuts], [*cuts, length])]

    return [Window(*pair) for pair in product(*map(spans, size, tile))]


def strips(size: Size, rows: int) -> list[Window]:
    height, width = size
    return [
        Window(Span(top, top, min(top + rows, height)), Span(0, 0, width))
        for top in range(0, height, rows)
    ]


def evenly_spaced(length: int, side: int, largest_step: float) -> list[int]:
    """The origins of windows from one end of `length` to the other."""
    room = max(0, length - side)
    return np.linspace(0, room, math.ceil(room / largest_step) + 1).round().astype(int).tolist()


def cut(values: np.ndarray, window: Window, size: Size) -> np.ndarray:
    """From the last two axes. At the image's edge it may be smaller than `size`."""
    top, left = window.rows.origin, window.columns.origin
    return values[..., top : top + size[0], left : left + size[1]]


def padded(values: np.ndarray, size: Size) -> np.ndarray:
    """With zeros below and to the right."""
    whole = np.zeros((*values.shape[:-2], *size), values.dtype)
    whole[..., : values.shape[-2], : values.shape[-1]] = values
    return whole


def fitted_within(size: Size, longest_side: int) -> Size:
    """In the same shape, and never larger."""
    height, width = size
    scale = min(1, longest_side / max(size))
    return max(1, round(height * scale)), max(1, round(width * scale))


def nearest_centres(old_length: int, new_length: int) -> np.ndarray:
    return (2 * np.arange(new_length) + 1) * old_length // (2 * new_length)


class Canvas:
    """Maps of one image, filled in from its pieces. They may be `shown` at another size."""

    def __init__(self, size: Size, shown: Size | None = None) -> None:
        self.maps: dict[str, Any] = {}
        self._shown = shown or size
        self._rows, self._columns = map(nearest_centres, size, self._shown)

    def add(self, piece: Piece, batches: dict[str, Any]) -> None:
        """Each array is [windows, ..., height, width]."""
        for number, window in enumerate(piece.windows):
            rows, rows_in_window = _within(self._rows, window.rows)
            columns, columns_in_window = _within(self._columns, window.columns)
            for name, batch in batches.items():
                if name not in self.maps:
                    self.maps[name] = self._zeros((*batch.shape[1:-2], *self._shown), like=batch)
                kept = self._take(batch[number], rows_in_window, columns_in_window)
                self.maps[name][..., rows, columns] = kept

    def _zeros(self, shape: tuple[int, ...], like: Any) -> Any:
        return np.zeros(shape, like.dtype)

    def _take(self, values: Any, rows: np.ndarray, columns: np.ndarray) -> Any:
        return values.take(rows, axis=-2).take(columns, axis=-1)


def _within(sources: np.ndarray, span: Span) -> tuple[slice, np.ndarray]:
    """The part of a canvas's side that shows the span, and where in the window each pixel is."""
    shown = slice(*np.searchsorted(sources, [span.start, span.stop]))
    return shown, sources[shown] - span.origin

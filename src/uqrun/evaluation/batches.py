"""What the sinks are given: whole images, or the pieces of one that is too large for that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrun.core.geometry import BOUNDARY, near_boundaries, uploaded
from uqrun.core.pieces import Piece, Size, Span, in_pieces, strips
from uqrun.core.prediction import Prediction
from uqrun.data.image_set import ImageSet
from uqrun.data.windows import tiles_of
from uqrun.metrics.pavpu import PATCH

Resample = Callable[[Tensor], Tensor]  # from [B, C, h, w] to a strip [1, C, rows, W] of one image
Enlarge = Callable[[Prediction, Resample, Tensor], Prediction]  # the last is the strip's pixels
VALUES_IN_A_STRIP = 2**23


@dataclass(frozen=True)
class Batch:
    """Consecutive images of a set from the position `start` on, or a piece of that one image."""

    start: int
    images: Tensor
    labels: Tensor
    piece: Piece | None = None
    known_in_image: float = 0  # with a piece, the count over all of them
    # For a strip: its image's place among the draws, and the pixels that lie near a boundary.
    row: int | None = None
    near_boundary: Tensor | None = None

    @property
    def positions(self) -> slice:
        return slice(self.start, self.start + (1 if self.piece else len(self.images)))

    @property
    def ends_an_image(self) -> bool:
        return self.piece is None or self.piece.is_last

    def kept_pixels(self) -> Tensor | None:
        """[B, H, W]: those of each window that count for its image. None stands for all."""
        if self.piece is None or self.row is not None:
            return None
        kept = torch.zeros_like(self.labels, dtype=torch.bool)
        for mask, window in zip(kept, self.piece.windows):
            rows, columns = (slice(one.start - one.origin, one.stop - one.origin) for one in window)
            mask[rows, columns] = True
        return kept

    def of_each(self, by_position: Tensor) -> Tensor:
        """[B], from a value for each image of the set."""
        return by_position[self.positions].expand(len(self.images))


def whole_images(
    images: ImageSet, order: list[np.ndarray], device: torch.device
) -> Iterator[Batch]:
    for (pixels, labels), positions in zip(images.batches(order, device), order):
        yield Batch(int(positions[0]), pixels, labels)


def tiled_images(
    images: ImageSet, positions: list[int], batch_size: int, device: torch.device
) -> Iterator[Batch]:
    entry = tiles_of(images)
    pieces = []
    order = []
    for position in positions:
        windows = entry.by_image[position]
        indices = entry.first_indices[position] + np.arange(len(windows))
        order += np.split(indices, range(batch_size, len(windows), batch_size))
        size = images.label_sizes[position]
        pieces += [(position, piece) for piece in in_pieces(size, windows, batch_size)]
    windows_set = ImageSet(entry, np.arange(len(entry)), images.shift)
    for (pixels, labels), (position, piece) in zip(windows_set.batches(order, device), pieces):
        yield Batch(position, pixels, labels, piece, images.known_counts[position])


def at_labels_size(
    images: ImageSet, batch: Batch, prediction: Prediction, enlarge: Enlarge
) -> Iterator[tuple[Batch, Prediction]]:
    """Strip by strip, so that memory does not grow with the image times the classes."""
    for row, position in enumerate(range(batch.start, batch.start + len(batch.images))):
        size = images.label_sizes[position]
        for piece, pixels, enlarged in in_strips(batch.images, prediction, row, size, enlarge):
            span = piece.windows[0].rows
            top = max(0, span.start - BOUNDARY)
            own = images.entry.own_labels(images.indices[position])[top : span.stop + BOUNDARY]
            with_margins = uploaded(np.array(own), pixels.device).long().unsqueeze(0)
            within = slice(span.start - top, span.stop - top)
            strip = Batch(
                position,
                pixels,
                with_margins[:, within],
                piece,
                images.known_counts[position],
                row=row,
                near_boundary=near_boundaries(with_margins)[:, within],
            )
            yield strip, enlarged


def in_strips(
    images: Tensor, prediction: Prediction, row: int, size: Size, enlarge: Enlarge
) -> Iterator[tuple[Piece, Tensor, Prediction]]:
    """One image of a batch at another size: each strip, with its pixels and its prediction."""
    classes = prediction.log_probs.shape[1]
    rows = VALUES_IN_A_STRIP // (classes * size[1])
    whole_patches = max(1, rows // PATCH) * PATCH
    for piece in in_pieces(size, strips(size, whole_patches), at_once=1):
        resample = partial(_strip, row=row, size=size, span=piece.windows[0].rows)
        pixels = resample(images).to(images.dtype)
        yield piece, pixels, enlarge(prediction, resample, pixels)


def _strip(values: Tensor, *, row: int, size: Size, span: Span) -> Tensor:
    """The rows `span` of what F.interpolate makes of one image, bilinearly."""
    height, width = size
    image = values[row : row + 1].float()
    old_height = image.shape[2]
    centres = torch.arange(span.start, span.stop, device=values.device) + 0.5
    sources = (centres * (old_height / height) - 0.5).clamp(0, old_height - 1)
    above = image.index_select(2, sources.floor().long())
    below = image.index_select(2, sources.ceil().long())
    rows = torch.lerp(above, below, sources.frac().unsqueeze(1))
    return F.interpolate(rows, (len(sources), width), mode="bilinear")

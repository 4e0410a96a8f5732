"""Adding a batch's pixels to a table of sums."""

import torch
from torch import Tensor

MOST_LANES = 128
MOST_SUMS_IN_LANES = 2**23


def add_at(totals: Tensor, indices: tuple[Tensor, ...], weights: Tensor) -> None:
    """totals[indices] += weights, where the indices may repeat. It is faster than index_put."""
    flat_index, *later_indices = indices
    for length, index in zip(totals.shape[1:], later_indices):
        flat_index = torch.add(index, flat_index, alpha=length)
    lanes = min(MOST_LANES, MOST_SUMS_IN_LANES // totals.numel(), flat_index.shape[-1])
    if totals.is_cpu or flat_index.ndim == 1 or lanes < 2:
        totals.view(-1).scatter_add_(0, flat_index.flatten(), weights.flatten())
    else:
        totals += _summed_in_lanes(flat_index, weights, totals.numel(), lanes).view_as(totals)


def _summed_in_lanes(index: Tensor, weights: Tensor, size: int, lanes: int) -> Tensor:
    """A card adds to one sum in turn, and neighbouring pixels mostly share theirs.

    So the columns of an image add to separate copies of the table.
    """
    lane = torch.arange(index.shape[-1], device=index.device) % lanes
    in_lane = torch.add(lane, index, alpha=lanes)
    copies = weights.new_zeros(size * lanes).scatter_add_(0, in_lane.flatten(), weights.flatten())
    return copies.view(size, lanes).sum(dim=1)

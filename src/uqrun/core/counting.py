"""Adding a batch's pixels to a table of sums."""

from torch import Tensor


def add_at(totals: Tensor, indices: tuple[Tensor, ...], weights: Tensor) -> None:
    """totals[indices] += weights, where the indices may repeat. It is faster than index_put."""
    flat_index, *later_indices = indices
    for length, index in zip(totals.shape[1:], later_indices):
        flat_index = flat_index * length + index
    totals.view(-1).scatter_add_(0, flat_index.flatten(), weights.flatten())

"""A set of images, and its batches on the device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from uqrun.data.cache import Entry
from uqrun.data.parallel import ahead
from uqrun.files import digest
from uqrun.task import OOD

Change = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class ImageSet:
    """Some rows of a cache entry. A shifted set has a `change` of (images, labels, positions), and its `tag`."""

    entry: Entry
    rows: np.ndarray
    change: Change | None = None
    tag: str = ""
    _resident: dict[torch.device, list[Tensor]] = field(default_factory=dict)

    @classmethod
    def whole(cls, entry: Entry) -> "ImageSet":
        return cls(entry, np.arange(len(entry.names)))

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, positions: np.ndarray) -> "ImageSet":
        return replace(self, rows=self.rows[np.sort(positions)], _resident={})

    @cached_property
    def names(self) -> np.ndarray:
        return self.entry.names[self.rows]

    @property
    def identities(self) -> np.ndarray:
        return self.entry.identities[self.rows]

    @cached_property
    def fingerprint(self) -> str:
        """Depends on the pixels and the labels, and not on where the files are."""
        return digest(self.entry.contents[self.rows].tobytes(), self.tag)

    @cached_property
    def _counts(self) -> np.ndarray:
        _, labels, rows = self.entry.tally[:, np.isin(self.entry.tally[0], self.rows)]
        return np.bincount(labels - OOD, rows, len(self.entry.task.classes) - OOD)

    @property
    def class_counts(self) -> np.ndarray:
        return self._counts[-OOD:]

    @property
    def unknown_count(self) -> int:
        return int(self._counts[0])

    def in_batches(self, size: int | None) -> list[np.ndarray]:
        """The positions in order, cut for evaluation."""
        return np.split(np.arange(len(self)), range(0, len(self), size or 1)[1:])

    def batches(self, order: Sequence[np.ndarray], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """uint8 images and int64 labels for each array of positions in `order`."""
        if not order:
            return
        indices = torch.from_numpy(np.concatenate(order)).to(device).split([len(positions) for positions in order])
        if self._fits(device):
            if device not in self._resident:
                self._resident[device] = [tensor.to(device) for tensor in self._read(np.arange(len(self)))]
            stream = ([tensor.index_select(0, index) for tensor in self._resident[device]] for index in indices)
        else:
            stream = (
                [tensor.to(device, non_blocking=True) for tensor in batch]
                for batch in ahead(lambda positions: self._read(positions, pin=device.type == "cuda"), order, 2)
            )
        for (images, labels), index in zip(stream, indices):
            yield self.change(images, labels.long(), index) if self.change else (images, labels.long())

    def _read(self, positions: np.ndarray, pin: bool = False) -> list[Tensor]:
        tensors = [torch.from_numpy(self.entry.read(name, self.rows[positions])) for name in ("images", "labels")]
        return [tensor.pin_memory() for tensor in tensors] if pin else tensors

    def _fits(self, device: torch.device) -> bool:
        # On the CPU the system's file cache serves nearly as well, so only small sets are held.
        room = min(torch.cuda.mem_get_info(device)[0] // 8, 2**32) if device.type == "cuda" else 2**26
        return device in self._resident or sum(self.entry.sizes.values()) * len(self) <= room * len(self.entry.names)

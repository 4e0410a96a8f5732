"""What a data set asks of a network, the two special labels, and the stated limits."""

from dataclasses import dataclass

IGNORE = -1
OOD = -2

MAX_PIXELS = 2**26
MAX_CLASSES = 30_000
MAX_ESTIMATORS = 4096


@dataclass(frozen=True)
class Task:
    """Outputs are [B, C, *shape] and labels [B, *shape]; classification is the case where `shape` is empty."""

    segmentation: bool
    classes: tuple[str, ...]
    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    flip: bool = False  # whether a mirrored image keeps its label
    colors: tuple[tuple[int, int, int], ...] = ()
    note: str = ""

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size if self.segmentation else ()

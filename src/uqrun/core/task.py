"""What a data set asks of a network, the special labels, and the stated limits."""

from dataclasses import dataclass
from typing import Any, Literal

IGNORE = -1  # the label of a pixel that counts nowhere
OOD = -2  # the label of an image or pixel of an unknown class, which counts only in detection
UNCLASSED = -3  # not unknown, but of no stated class: it counts only in detection, as a negative

MAX_PIXELS = 2**26
MAX_TILED_PIXELS = 2**30
MAX_CLASSES = 30_000
MAX_ESTIMATORS = 4096

Color = tuple[int, int, int]


@dataclass(frozen=True)
class Task:
    """Outputs are [B, C, *S] and labels [B, *S]. S is `shape`, which is empty in classification."""

    segmentation: bool
    classes: tuple[str, ...]
    size: tuple[int, int]  # the height and width at which the network works
    mean: tuple[float, ...]
    std: tuple[float, ...]
    flip: bool = False  # whether a mirrored image keeps its label
    colors: tuple[Color, ...] = ()
    note: str = ""
    score_at: Literal["size", "labels"] = "size"
    tiled: bool = False  # then images keep their own size, and `size` is that of a window
    value_range: tuple[float, float] | None = None  # of data that is deeper than 8 bits
    reads_as_0_1: bool = False  # for that release's weights: 16 bits cut to 8, and alpha dropped

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Task:
        """From the `task` of metrics.json."""
        return cls(**{name: _with_tuples(value) for name, value in stored.items()})

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def most_pixels(self) -> int:
        """In one image."""
        return MAX_TILED_PIXELS if self.tiled else MAX_PIXELS

    @property
    def keeps_masks_size(self) -> bool:
        return self.segmentation and (self.tiled or self.score_at == "labels")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size if self.segmentation else ()


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def is_known(labels: Any) -> Any:
    """Which labels name a class. Only those are trained on, fitted on and scored."""
    return labels >= 0

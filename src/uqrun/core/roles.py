"""What a test set is for. A run stores this, so that nothing has to be read from a set's name."""

from dataclasses import dataclass
from typing import Literal

DEGREES_PER_SEVERITY = 22.5


@dataclass(frozen=True)
class Role:
    """`main` is the data set's own test split, and a `shifted` set is made from that one."""

    kind: Literal["main", "other", "shifted"]
    shift: str | None = None
    severity: int = 0

    @property
    def is_shifted(self) -> bool:
        return self.kind == "shifted"

    @property
    def is_rotated(self) -> bool:
        return self.shift == "rotate"

    @property
    def strength(self) -> float:
        """A rotation's degrees, or any other shift's severity."""
        return self.severity * DEGREES_PER_SEVERITY if self.is_rotated else self.severity

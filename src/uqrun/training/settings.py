"""The `trainer` group."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    epochs: NonNegativeInt
    batch_size: PositiveInt
    eval_batch_size: PositiveInt | None = None
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: Literal["auto", "on", "off", True, False] = "auto"  # YAML reads a bare on or off as a boolean
    distributed: bool = False
    save_minutes: NonNegativeFloat = 3

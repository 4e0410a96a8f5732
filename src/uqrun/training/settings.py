"""The `trainer` group."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    epochs: NonNegativeInt
    batch_size: PositiveInt
    eval_batch_size: PositiveInt | None
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    compile: Literal["auto", "on", "off", True, False]  # YAML reads a bare on or off as a boolean
    distributed: bool
    save_minutes: NonNegativeFloat

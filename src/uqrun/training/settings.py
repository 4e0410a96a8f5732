"""The `trainer` group."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from uqrun.training.selection import Criterion

# For `auto`, which suits a light head on frozen features.
AUTO_STEPS = 600
AUTO_EPOCHS = range(5, 201)


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    epochs: NonNegativeInt | Literal["auto"]
    batch_size: PositiveInt
    accumulate: PositiveInt  # how many batches make one step
    clip: PositiveFloat | None  # the largest norm of a step's gradient
    patience: PositiveInt | None
    select: Criterion
    eval_batch_size: PositiveInt | None
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    compile: Literal["auto", "on", "off", True, False]  # YAML reads a bare on or off as a boolean
    distributed: bool
    save_minutes: NonNegativeFloat

    def epochs_for(self, images: int) -> int:
        if self.epochs != "auto":
            return self.epochs
        steps_in_epoch = math.ceil(images / (self.batch_size * self.accumulate))
        return min(max(AUTO_STEPS // steps_in_epoch, AUTO_EPOCHS[0]), AUTO_EPOCHS[-1])

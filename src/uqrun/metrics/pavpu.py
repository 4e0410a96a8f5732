"""PAvPU (Mukhoti and Gal, 2018): the share of patches that are uncertain just if they are wrong."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrun.metrics.base import FRACTION, Accumulator, Outcomes, SetInfo, per_block
from uqrun.metrics.resampling import Resampling

PATCH = 16


class Pavpu(Accumulator):
    value_range = FRACTION
    always_listed = ("pavpu",)
    why_undefined: ClassVar = {"pavpu": "PAvPU needs masks, and a val split for its threshold"}

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        assert info.entropy_on_val is not None
        self.threshold = info.entropy_on_val
        self.patches = per_block()
        self.agreeing = per_block()

    @classmethod
    def applies_to(cls, info: SetInfo) -> bool:
        return info.task.segmentation and info.entropy_on_val is not None

    def update(self, outcomes: Outcomes) -> None:
        maps = [outcomes.known, ~outcomes.wrong, outcomes.prediction.entropy * outcomes.known]
        by_patch = F.avg_pool2d(torch.stack(maps, dim=1), PATCH, ceil_mode=True, divisor_override=1)
        pixels, right, entropy = by_patch.unbind(dim=1)
        labelled = pixels > 0
        accurate = right > pixels / 2
        uncertain = entropy > pixels * self.threshold
        outcomes.add_by_image(self.patches, labelled)
        outcomes.add_by_image(self.agreeing, labelled & (accurate != uncertain))

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        return {"pavpu": resampling.total(self.agreeing) / resampling.total(self.patches)}

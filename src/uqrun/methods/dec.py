"""Deep evidential classification (Sensoy et al., 2018). The loss has its mathematics."""

from torch import nn

from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method


class Dec(Method):
    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if loss.reads_logits:
            raise Refusal(
                "method=dec needs a loss that trains evidence. "
                "Set loss=dec, or choose method=baseline."
            )

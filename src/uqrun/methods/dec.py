"""Deep evidential classification (Sensoy, Kaplan and Kandemir, 2018). Its mathematics is in the loss."""

from torch import nn

from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.task import Task


class Dec(Method):
    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if loss.reads_logits:
            raise Refusal("method=dec needs a loss that trains evidence. Set loss=dec, or choose method=baseline.")

"""What training minimises, as one module that DDP and torch.compile can wrap."""

from torch import Tensor, nn

from uqrun.core.geometry import labels_for, normalise
from uqrun.data.dataset import Data
from uqrun.losses.base import Loss
from uqrun.models.outputs import take_auxiliary
from uqrun.runtime.device import Runtime
from uqrun.training.hook import TrainingHook

AUXILIARY_WEIGHT = 0.4  # as in PSPNet (Zhao et al., 2017)


class Objective(nn.Module):
    def __init__(
        self, network: nn.Module, loss: Loss, hook: TrainingHook, data: Data, runtime: Runtime
    ) -> None:
        super().__init__()
        self.network = network
        self.loss = loss
        self.hook = hook
        self._task = data.task
        self._training_images = len(data.train)
        self._runtime = runtime

    def forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's weighted sum of losses, and the sum of its weights."""
        with self._runtime.autocast():
            outputs = self.network(normalise(images, self._task))
        total, weight = self.loss(outputs, labels_for(outputs, labels))
        for auxiliary in take_auxiliary(self.network):
            auxiliary_total, _ = self.loss(auxiliary, labels)
            total = total + AUXILIARY_WEIGHT * auxiliary_total
        penalty = self.hook.penalty(self.network, self._training_images)
        if penalty is not None:
            total = total + penalty * weight
        return total, weight

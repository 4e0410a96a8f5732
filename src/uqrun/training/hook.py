"""The seam for a method that changes the network or its training."""

from collections.abc import Iterable

from torch import Tensor, nn

from uqrun.core.task import Task


class TrainingHook:
    """A subclass gives any of the three steps. Its attributes are part of the checkpoint's key."""

    def convert(self, network: nn.Module, task: Task) -> nn.Module:
        """Change a newly built network, before it is trained or its weights are loaded."""
        return network

    def penalty(self, network: nn.Module, training_images: int) -> Tensor | None:
        """A term to add to each batch's mean loss."""
        return None

    def after_training(self, network: nn.Module, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Change the best epoch's network before it is stored. The batches are of `train`."""

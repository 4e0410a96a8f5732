"""Losses on logits."""

from pydantic import NonNegativeFloat
from torch import Tensor

from uqrun.core.prediction import at_label
from uqrun.core.task import is_known
from uqrun.losses.base import ClassWeights, Loss, one_hot


class CrossEntropy(Loss):
    def rows(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return -at_label(self.log_probs(outputs), labels)


class Focal(Loss):
    """Lin et al. (2017): cross-entropy times (1 - p) ** gamma."""

    def __init__(self, class_weights: ClassWeights, gamma: NonNegativeFloat) -> None:
        super().__init__(class_weights)
        self.gamma = gamma

    def rows(self, outputs: Tensor, labels: Tensor) -> Tensor:
        log_p = at_label(self.log_probs(outputs), labels)
        # Without the floor, a gamma below 1 has an infinite gradient at p = 1.
        one_less_p = (-log_p.expm1()).clamp(min=1e-12)
        return -(one_less_p**self.gamma) * log_p


class Dice(Loss):
    """Soft Dice (Milletari et al., 2016), for each image and each class that occurs in its mask.

    Taken by the image, not by the batch, it does not depend on how a batch is split over ranks.
    """

    needs_masks = True

    def forward(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        probs = self.log_probs(outputs.float()).exp() * is_known(labels).unsqueeze(1)
        target = one_hot(labels, like=probs)
        overlap = _over_pixels(probs * target)
        predicted = _over_pixels(probs)
        labelled = _over_pixels(target)
        dice = 2 * overlap / (predicted + labelled).clamp(min=1)
        weights = (labelled > 0) * self.weights
        return (weights * (1 - dice)).sum(), weights.sum()


def _over_pixels(values: Tensor) -> Tensor:
    """[B, C] from [B, C, H, W]"""
    return values.flatten(start_dim=2).sum(dim=2)

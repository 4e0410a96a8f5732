"""Losses on logits."""

from pydantic import NonNegativeFloat
from torch import Tensor

from uqrun.losses.base import ClassWeights, Loss, one_hot
from uqrun.prediction import at_label


class CrossEntropy(Loss):
    def rows(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return -at_label(self.log_probs(outputs), labels)


class Focal(Loss):
    """Lin et al. (2017): cross-entropy times (1 - p) ** gamma."""

    def __init__(self, class_weights: ClassWeights = "none", gamma: NonNegativeFloat = 2.0) -> None:
        super().__init__(class_weights)
        self.gamma = gamma

    def rows(self, outputs: Tensor, labels: Tensor) -> Tensor:
        log_p = at_label(self.log_probs(outputs), labels)
        # Without the floor, a gamma below 1 has an infinite gradient at p = 1.
        return -((-log_p.expm1()).clamp(min=1e-12) ** self.gamma) * log_p


class Dice(Loss):
    """Soft Dice (Milletari et al., 2016) for each image and each class that occurs in its mask.

    Taking it per image, not per batch, makes it a sum that does not depend on how a batch is split over ranks.
    """

    needs_masks = True

    def forward(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        probs = self.log_probs(outputs.float()).exp() * (labels >= 0).unsqueeze(1)
        target = one_hot(labels, probs)
        overlap, predicted, labelled = (values.flatten(2).sum(2) for values in (probs * target, probs, target))
        weights = (labelled > 0) * self.weights
        return (weights * (1 - 2 * overlap / (predicted + labelled).clamp(min=1))).sum(), weights.sum()

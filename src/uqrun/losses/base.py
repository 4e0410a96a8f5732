"""What every loss has: masking, class weights, and the reading of raw outputs."""

from typing import Literal

import torch
from torch import Tensor, nn

ClassWeights = Literal["none", "enet"]


class Loss(nn.Module):
    """A subclass gives `rows`. If its outputs are not logits, it also gives `log_probs` and `scores`."""

    weights: Tensor
    epoch: Tensor
    reads_logits = True
    needs_masks = False

    def __init__(self, class_weights: ClassWeights = "none") -> None:
        super().__init__()
        self.class_weights = class_weights
        # Tensors, not numbers, so that a captured step sees them change.
        self.register_buffer("epoch", torch.zeros(()))
        self.register_buffer("weights", torch.ones(()))

    def weigh(self, counts: Tensor) -> None:
        """Set the class weights from the training split's counts: ENet's are 1 / ln(1.02 + share)."""
        if self.class_weights == "enet":
            self.weights = (1 / torch.log(1.02 + counts / counts.sum())).to(self.weights)

    def forward(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted sum over rows, and the sum of the weights. Rows with no known class weigh nothing."""
        classes = labels.clamp(min=0)
        weights = (labels >= 0) * (self.weights[classes] if self.weights.ndim else self.weights)
        return (self.rows(outputs.float(), labels) * weights).sum(), weights.sum()

    def rows(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Each row's loss [B, *S], from outputs [B, C, *S]. It must be finite for negative labels too."""
        raise NotImplementedError

    def log_probs(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(1)

    def scores(self, outputs: Tensor) -> dict[str, Tensor]:
        """The uncertainty scores that a single pass gives beyond its probabilities."""
        return {"energy": -outputs.logsumexp(1), "max_logit": -outputs.amax(1)}


def one_hot(labels: Tensor, like: Tensor) -> Tensor:
    """[B, C, *S], all zero in rows with no known class."""
    classes = torch.arange(like.shape[1], device=like.device).view(-1, *[1] * (labels.ndim - 1))
    return (labels.unsqueeze(1) == classes).to(like.dtype)

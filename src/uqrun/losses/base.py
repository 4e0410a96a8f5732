"""What every loss has: masking, class weights, and the reading of raw outputs."""

from typing import Literal

import torch
from torch import Tensor, nn

from uqrun.core.prediction import along_classes
from uqrun.core.task import is_known

ClassWeights = Literal["none", "enet", "balanced"]


class Loss(nn.Module):
    """A subclass gives `rows`, and also `log_probs` and `scores` if outputs are not logits."""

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

    def set_class_weights(self, counts: Tensor) -> None:
        """From the counts in `train`. ENet's (Paszke et al., 2016) are 1 / ln(1.02 + share)."""
        if self.class_weights == "balanced":  # so that each class that occurs weighs the same
            weights = counts.sum() / (counts.count_nonzero() * counts)
            self.weights = torch.where(counts > 0, weights, 0).to(self.weights)
        if self.class_weights == "enet":
            shares = counts / counts.sum()
            self.weights = (1 / torch.log(1.02 + shares)).to(self.weights)

    def forward(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted sum of the losses over the known labels, and the sum of the weights."""
        by_class = self.weights.ndim > 0
        class_weights = self.weights[labels.clamp(min=0)] if by_class else self.weights
        weights = is_known(labels) * class_weights
        losses = self.rows(outputs.float(), labels)
        return (losses * weights).sum(), weights.sum()

    def rows(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The unreduced loss [B, *S]. It must be finite for negative labels too."""
        raise NotImplementedError

    def log_probs(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(dim=1)

    def max_logit(self, outputs: Tensor) -> Tensor:
        """[B, *S]: how strongly the likeliest class is supported, on a logarithmic scale."""
        return (outputs if self.reads_logits else self.log_probs(outputs)).amax(dim=1)

    def scores(self, outputs: Tensor) -> dict[str, Tensor]:
        """The uncertainty scores that a single pass gives beyond its probabilities."""
        return {"energy": -outputs.logsumexp(dim=1), "max_logit": -outputs.amax(dim=1)}


def one_hot(labels: Tensor, like: Tensor) -> Tensor:
    """[B, C, *S], all zero where the label is not a class."""
    classes = torch.arange(like.shape[1], device=like.device)
    return (labels.unsqueeze(1) == along_classes(classes, like)).to(like.dtype)

"""Deep evidential classification (Sensoy, Kaplan and Kandemir, 2018): outputs are evidence."""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from uqrun.core.prediction import at_label
from uqrun.losses.base import ClassWeights, Loss, one_hot


def _clamped_exp(outputs: Tensor) -> Tensor:
    """Beyond about e^12, the log-gamma terms of the KL cancel badly in float32."""
    return outputs.clamp(max=12).exp()


LEAST_EVIDENCE = 1e-6  # whose logarithm stands for none
EVIDENCE: dict[str, Callable[[Tensor], Tensor]] = {
    "exp": _clamped_exp,
    "softplus": F.softplus,
    "relu": F.relu,
}


class Evidential(Loss):
    """The paper's evidence is `relu`, under which a class with no evidence gets no gradient."""

    reads_logits = False

    def __init__(
        self,
        class_weights: ClassWeights,
        risk: Literal["log", "digamma", "mse"],
        evidence: Literal["exp", "softplus", "relu"],
        kl_weight: NonNegativeFloat,
        anneal_epochs: NonNegativeInt,
    ) -> None:
        super().__init__(class_weights)
        self.risk = risk
        self.evidence = evidence
        self.kl_weight = kl_weight
        self.anneal_epochs = anneal_epochs

    def alpha(self, outputs: Tensor) -> Tensor:
        """The Dirichlet's parameters. Their sum is its strength."""
        return EVIDENCE[self.evidence](outputs) + 1

    def rows(self, outputs: Tensor, labels: Tensor) -> Tensor:
        alpha = self.alpha(outputs)
        target = one_hot(labels, like=outputs)
        strength = alpha.sum(dim=1)
        if self.risk == "mse":
            mean = alpha / strength.unsqueeze(1)
            squared_error = (target - mean).square().sum(dim=1)
            variance = (mean * (1 - mean)).sum(dim=1) / (strength + 1)
            risk = squared_error + variance
        else:
            link = torch.log if self.risk == "log" else torch.digamma
            risk = link(strength) - link(at_label(alpha, labels))
        ramp = (self.epoch / self.anneal_epochs).clamp(max=1) if self.anneal_epochs else 1
        misleading_alpha = target + (1 - target) * alpha
        return risk + self.kl_weight * ramp * kl_to_flat(misleading_alpha)

    def log_probs(self, outputs: Tensor) -> Tensor:
        alpha = self.alpha(outputs)
        return (alpha / alpha.sum(dim=1, keepdim=True)).log()

    def max_logit(self, outputs: Tensor) -> Tensor:
        return EVIDENCE[self.evidence](outputs.amax(dim=1)).clamp(min=LEAST_EVIDENCE).log()

    def scores(self, outputs: Tensor) -> dict[str, Tensor]:
        alpha = self.alpha(outputs).double()  # the information is a small difference of large terms
        strength = alpha.sum(dim=1, keepdim=True)
        mean = alpha / strength
        terms = mean * ((alpha + 1).digamma() - (strength + 1).digamma() - mean.log())
        vacuity = alpha.shape[1] / strength.squeeze(1)
        return {"mutual_information": terms.sum(dim=1).float(), "vacuity": vacuity.float()}


def kl_to_flat(alpha: Tensor) -> Tensor:
    """KL(Dir(alpha) || Dir(1, ..., 1)): [B, *S] from [B, C, *S]."""
    classes = alpha.shape[1]
    strength = alpha.sum(dim=1)
    by_class = ((alpha - 1) * alpha.digamma() - alpha.lgamma()).sum(dim=1)
    return (
        by_class
        + strength.lgamma()
        - (strength - classes) * strength.digamma()
        - math.lgamma(classes)
    )

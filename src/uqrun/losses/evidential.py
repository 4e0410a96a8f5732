"""Deep evidential classification (Sensoy, Kaplan and Kandemir, 2018): outputs are evidence for a Dirichlet."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from uqrun.losses.base import ClassWeights, Loss, one_hot
from uqrun.prediction import at_label

# Beyond about e^12, the log-gamma terms of the KL cancel badly in float32.
EVIDENCE = {"exp": lambda outputs: outputs.clamp(max=12).exp(), "softplus": F.softplus, "relu": F.relu}


class Evidential(Loss):
    """The paper's evidence is `relu`. The default here is `exp`, because a unit with no evidence gets no gradient."""

    reads_logits = False

    def __init__(
        self,
        class_weights: ClassWeights = "none",
        risk: Literal["log", "digamma", "mse"] = "log",
        evidence: Literal["exp", "softplus", "relu"] = "exp",
        kl_weight: NonNegativeFloat = 0.01,
        anneal_epochs: NonNegativeInt = 0,
    ) -> None:
        super().__init__(class_weights)
        self.risk, self.evidence, self.kl_weight, self.anneal_epochs = risk, evidence, kl_weight, anneal_epochs

    def alpha(self, outputs: Tensor) -> Tensor:
        return EVIDENCE[self.evidence](outputs) + 1

    def rows(self, outputs: Tensor, labels: Tensor) -> Tensor:
        alpha, target = self.alpha(outputs), one_hot(labels, outputs)
        strength = alpha.sum(1)
        if self.risk == "mse":
            mean = alpha / strength.unsqueeze(1)
            risk = (target - mean).square().sum(1) + (mean * (1 - mean)).sum(1) / (strength + 1)
        else:
            link = torch.log if self.risk == "log" else torch.digamma
            risk = link(strength) - link(at_label(alpha, labels))
        ramp = (self.epoch / self.anneal_epochs).clamp(max=1) if self.anneal_epochs else 1
        return risk + self.kl_weight * ramp * kl_to_flat(target + (1 - target) * alpha)

    def log_probs(self, outputs: Tensor) -> Tensor:
        alpha = self.alpha(outputs)
        return (alpha / alpha.sum(1, keepdim=True)).log()

    def scores(self, outputs: Tensor) -> dict[str, Tensor]:
        alpha = self.alpha(outputs).double()  # the mutual information is a small difference of large terms
        strength = alpha.sum(1, keepdim=True)
        mean = alpha / strength
        information = (mean * ((alpha + 1).digamma() - (strength + 1).digamma() - mean.log())).sum(1)
        return {"mutual_information": information.float(), "vacuity": (alpha.shape[1] / strength[:, 0]).float()}


def kl_to_flat(alpha: Tensor) -> Tensor:
    """KL(Dir(alpha) || Dir(1, ..., 1)) for each row."""
    strength, classes = alpha.sum(1), alpha.shape[1]
    terms = ((alpha - 1) * alpha.digamma() - alpha.lgamma()).sum(1)
    return terms + strength.lgamma() - (strength - classes) * strength.digamma() - math.lgamma(classes)

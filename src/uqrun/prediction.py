"""The pooled prediction: all that metrics, calibrators and conformal sets ever see of a method."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor


class Decoder(Protocol):
    def log_probs(self, outputs: Tensor) -> Tensor: ...
    def scores(self, outputs: Tensor) -> dict[str, Tensor]: ...


def entropy(log_probs: Tensor) -> Tensor:
    return -log_probs.exp().mul_(log_probs).sum(1)


def at_label(values: Tensor, labels: Tensor) -> Tensor:
    """Each row's value for its label, from [B, C, *S]. Rows with no known class get that of class 0."""
    return values.gather(1, labels.clamp(min=0).unsqueeze(1)).squeeze(1)


@dataclass
class Prediction:
    """`log_probs` and `sets` are [B, C, *S]; everything else is [B, *S]."""

    log_probs: Tensor
    method_scores: dict[str, Tensor] = field(default_factory=dict)
    sets: Tensor | None = None

    @cached_property
    def _top(self) -> tuple[Tensor, Tensor, Tensor]:
        # 1 - confidence is summed over the other classes, since confidence itself rounds to 1 in float32.
        top, labels = self.log_probs.max(1)
        return labels, top, self.log_probs.scatter(1, labels.unsqueeze(1), -torch.inf).logsumexp(1)

    @property
    def labels(self) -> Tensor:
        return self._top[0]

    @cached_property
    def confidence(self) -> Tensor:
        return self._top[1].exp()

    @cached_property
    def doubt(self) -> Tensor:
        """`max_prob` as its log-odds between certainty and a uniform guess, where it crowds at neither end."""
        return self._top[2] - (self.confidence - 1 / self.log_probs.shape[1]).clamp_(min=1e-12).log_()

    @cached_property
    def scores(self) -> dict[str, Tensor]:
        """Higher means more uncertain."""
        return {"max_prob": self._top[2].exp(), "entropy": entropy(self.log_probs), **self.method_scores}


def pool(draws: Iterable[Tensor], decoder: Decoder) -> Prediction:
    """Average the draws' probabilities, holding one draw at a time."""
    remaining = (outputs.float().contiguous() for outputs in draws)
    first = next(remaining).clone()  # a method may reuse its buffer
    total = decoder.log_probs(first)
    entropies, count = None, 1
    for outputs in remaining:
        log_probs = decoder.log_probs(outputs)
        entropies = (entropy(total) if entropies is None else entropies).add_(entropy(log_probs))
        torch.logaddexp(total, log_probs, out=total)
        count += 1
    if entropies is None:
        return Prediction(total, decoder.scores(first))
    mean = total.log_softmax(1)
    return Prediction(mean, {"mutual_information": (entropy(mean) - entropies / count).clamp_(min=0)})

"""The pooled prediction: all that metrics, calibrators and conformal sets ever see of a method."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map

KEPT_VOTES = 4
LEAST_LOG_UNIT = -75  # the most draws there can be then add up to less than float32's e^88


class Decoder(Protocol):
    """Says what a network's outputs mean. Every loss is one."""

    def log_probs(self, outputs: Tensor) -> Tensor: ...
    def scores(self, outputs: Tensor) -> dict[str, Tensor]: ...


class Pass(NamedTuple):
    """Of one network, with no sampling."""

    features: Tensor  # of length 1: [B, D], or for masks [B, D, h, w]
    max_logit: Tensor  # [B, *S]


class Largest(NamedTuple):
    values: Tensor
    classes: Tensor


@dataclass
class Draws:
    """What scores may know of the draws behind a prediction."""

    inputs: Tensor  # the normalised images
    decoder: Decoder
    outputs: Tensor | None = None  # [B, C, *S], if there was a single draw
    mean_entropy: Tensor | None = None  # [B, *S], if there were several
    # The method's own scores and, if there were several draws, the means of the loss's.
    known_scores: dict[str, Tensor] = field(default_factory=dict)
    votes: list[Tensor] = field(default_factory=list)  # the first few draws' masks, if several
    passes: list[Pass] = field(default_factory=list)  # one for each member, if a score needs them

    @cached_property
    def given_scores(self) -> dict[str, Tensor]:
        """The loss's, and the method's."""
        of_loss = {} if self.outputs is None else self.decoder.scores(self.outputs)
        return of_loss | self.known_scores


@dataclass
class Prediction:
    """`log_probs` and `sets` are [B, C, *S]. Each score and each property is [B, *S]."""

    log_probs: Tensor
    draws: Draws
    scores: dict[str, Tensor] = field(default_factory=dict)  # higher means more uncertain
    sets: Tensor | None = None  # whether each class is in the conformal set
    accepted: Tensor | None = None
    unknown: Tensor | None = None  # whether it is flagged as unknown
    uncalibrated: Prediction | None = None  # what a calibrator made this one from

    @cached_property
    def _likeliest(self) -> Largest:
        return largest(self.log_probs)

    @property
    def labels(self) -> Tensor:
        return self._likeliest.classes

    @cached_property
    def confidence(self) -> Tensor:
        return self._likeliest.values.exp()

    @cached_property
    def log_error(self) -> Tensor:
        """log(1 - confidence). It sums the other classes, since confidence itself rounds to 1."""
        other_classes = self.log_probs.scatter(1, self.labels.unsqueeze(1), -torch.inf)
        return other_classes.logsumexp(dim=1)

    @cached_property
    def error_log_odds(self) -> Tensor:
        """log((1 - confidence) / (confidence - 1 / C)): the odds of error, measured from chance.

        It orders predictions as 1 - confidence does, but crowds at neither end.
        """
        above_chance = self.confidence - 1 / self.log_probs.shape[1]
        return self.log_error - above_chance.clamp_(min=1e-12).log_()

    @cached_property
    def entropy(self) -> Tensor:
        return entropy(self.log_probs)


def largest(values: Tensor) -> Largest:
    """`values.max(dim=1)`. For maps on the CPU, pooling gives the same several times as fast."""
    if values.ndim == 2 or not values.is_cpu:
        return Largest(*values.max(dim=1))
    images, classes, *size = values.shape
    pixels_as_channels = values.flatten(start_dim=2).unsqueeze(2).movedim(3, 1)
    pooled = F.max_pool2d(pixels_as_channels, (classes, 1), return_indices=True)
    return Largest(*(one.reshape(images, *size) for one in pooled))


def entropy(log_probs: Tensor) -> Tensor:
    return -log_probs.exp().mul_(log_probs).sum(dim=1)


def are_probabilities(values: Tensor) -> bool:
    sums_to_one = (values.sum(dim=1) - 1).abs() < 1e-5
    return bool((values >= 0).all() and sums_to_one.all())


def at_label(values: Tensor, labels: Tensor) -> Tensor:
    """[B, *S] from [B, C, *S]: the value of each label's class, or of class 0 if it has none."""
    classes = labels.clamp(min=0).unsqueeze(1)
    return values.gather(1, classes).squeeze(1)


def along_classes(values: Tensor, like: Tensor) -> Tensor:
    """A value for each class, shaped to broadcast against `like` [B, C, *S]."""
    spatial_axes = like.ndim - 2
    return values.view(-1, *[1] * spatial_axes)


def pool(draws: Iterable[Tensor], decoder: Decoder, inputs: Tensor) -> Prediction:
    """Average the draws' probabilities, holding one draw at a time."""
    remaining = (one.to(torch.float32, memory_format=torch.contiguous_format) for one in draws)
    first = next(remaining).clone()  # a method may reuse its buffer
    log_probs = decoder.log_probs(first)
    second = next(remaining, None)
    if second is None:
        return Prediction(log_probs, Draws(inputs, decoder, outputs=first))

    total = _LogSum(log_probs)
    total_entropy = entropy(log_probs)
    totals = decoder.scores(first)
    votes = _vote(log_probs)
    count = 1
    for outputs in chain([second], remaining):
        log_probs = decoder.log_probs(outputs)
        total.add(log_probs)
        total_entropy += entropy(log_probs)
        totals = {name: totals[name] + one for name, one in decoder.scores(outputs).items()}
        if count < KEPT_VOTES:
            votes += _vote(log_probs)
        count += 1

    means = {name: values / count for name, values in totals.items()}
    summary = Draws(
        inputs, decoder, mean_entropy=total_entropy / count, known_scores=means, votes=votes
    )
    return Prediction(total.log().log_softmax(dim=1), summary)


class _LogSum:
    """The log of a sum of probabilities. On the CPU, torch.logaddexp takes several times as long.

    They are added as multiples of the first, so that float32 holds them down to about e^-160.
    Below that, the largest stands for the sum.
    """

    def __init__(self, log_probs: Tensor) -> None:
        self._log_unit = log_probs.clamp(min=LEAST_LOG_UNIT)
        self._multiples = (log_probs - self._log_unit).exp_()
        self._largest = log_probs.clone()

    def add(self, log_probs: Tensor) -> None:
        self._multiples += (log_probs - self._log_unit).exp_()
        self._largest.clamp_(min=log_probs)

    def log(self) -> Tensor:
        return (self._multiples.log() + self._log_unit).clamp_(min=self._largest)


def _vote(log_probs: Tensor) -> list[Tensor]:
    """A draw's masks. Labels need none."""
    return [largest(log_probs).classes.short()] if log_probs.ndim > 2 else []


def mapped(function: Callable[..., Tensor], *predictions: Any) -> Any:
    """A new prediction, with `function` of each tensor of the given ones, cached ones included."""

    def of_leaves(first: Any, *others: Any) -> Any:
        if isinstance(first, Prediction | Draws):
            return mapped(function, first, *others)
        return function(first, *others) if isinstance(first, Tensor) else first

    result = copy.copy(predictions[0])
    vars(result).update(tree_map(of_leaves, *map(vars, predictions)))
    return result


def concatenate(predictions: Sequence[Prediction]) -> Prediction:
    """Those of some images, as one batch."""
    return mapped(lambda *tensors: torch.cat(tensors), *predictions)

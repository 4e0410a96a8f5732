"""The seam for a score that measures how far features lie from those of the training images."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uqrun.core.prediction import Pass, Prediction
from uqrun.core.task import Task
from uqrun.scores.base import Score

State = dict[str, Tensor]
BANK_SIZE = 20_000


class TrainingFeatures:
    """Float64 sums over feature vectors of length 1, and a uniform sample of them."""

    def __init__(self, classes: int, like: Tensor, *, keeps_sample: bool) -> None:
        width = like.shape[1]
        self.counts = like.new_zeros(classes, dtype=torch.float64)
        self.sums = self.counts.new_zeros(classes, width)
        self.products = self.counts.new_zeros(width, width)
        self.sample = like.new_zeros(0, width)
        self._priorities = like.new_zeros(0)
        self._keeps_sample = keeps_sample

    def add(self, vectors: Tensor, labels: Tensor) -> None:
        """[n, D], and their classes [n]."""
        precise = vectors.double()
        self.counts.index_add_(0, labels, precise.new_ones(len(labels)))
        self.sums.index_add_(0, labels, precise)
        self.products += precise.T @ precise
        if self._keeps_sample:
            priorities = torch.cat([self._priorities, torch.rand(len(labels)).to(vectors.device)])
            self._priorities, kept = priorities.topk(min(BANK_SIZE, len(priorities)))
            self.sample = torch.cat([self.sample, vectors])[kept]


class FeatureScore(Score):
    """A subclass gives `name`, `fit_features` and `of_vectors`. An ensemble's members are averaged.

    The features come from one pass without sampling, and are read where the backbone ends.
    """

    needs_sample = False  # whether it reads `TrainingFeatures.sample`
    needs_val = False
    states: list[State]  # one for each member

    def fit_features(
        self, training: TrainingFeatures, val: Callable[[], Iterable[tuple[Pass, Tensor]]]
    ) -> State:
        """The tensors that it needs. `val()` gives that split's passes, with their labels."""
        raise NotImplementedError

    def of_vectors(self, vectors: Tensor, state: State) -> Tensor:
        """[n] from [n, D]"""
        raise NotImplementedError

    def of_pass(self, one: Pass, state: State) -> Tensor:
        """[B, *S]. A map is scored at its own stride, and then enlarged."""
        if one.features.ndim == 2:
            return self.of_vectors(one.features, state)
        images, _, rows, columns = one.features.shape
        vectors = one.features.movedim(1, -1).flatten(end_dim=-2)
        small = self.of_vectors(vectors, state).view(images, 1, rows, columns)
        return F.interpolate(small, one.max_logit.shape[1:], mode="bilinear").squeeze(1)

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        members: dict[str, State] = {}
        for key, tensor in state.items():
            member, _, name = key.partition(".")
            members.setdefault(member, {})[name] = tensor
        self.states = [members[str(number)] for number in range(len(members))]

    def __call__(self, prediction: Prediction) -> Tensor:
        values = map(self.of_pass, prediction.draws.passes, self.states)
        return torch.stack(list(values)).mean(dim=0)

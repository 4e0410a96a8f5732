"""The distance to the k-th nearest training feature (Sun et al., 2022). The run stores a sample."""

from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor

from uqrun.scores.features import FeatureScore, State, TrainingFeatures

SIMILARITIES_AT_ONCE = 2**24


@dataclass
class Knn(FeatureScore):
    k: PositiveInt = 3

    name = "knn"
    needs_sample = True

    def fit_features(self, training: TrainingFeatures, val: object) -> State:
        return {"bank": training.sample}

    def of_vectors(self, vectors: Tensor, state: State) -> Tensor:
        bank = state["bank"]
        k = min(self.k, len(bank))
        parts = vectors.split(SIMILARITIES_AT_ONCE // len(bank))
        kth = torch.cat([(part @ bank.T).topk(k, dim=1).indices[:, -1] for part in parts])
        return (vectors - bank[kth]).norm(dim=1)

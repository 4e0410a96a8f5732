"""The distance to the k-th nearest training feature (Sun et al., 2022). The run stores a sample."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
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
        kth = torch.cat([_products(part, bank).topk(k, dim=1).indices[:, -1] for part in parts])
        return (vectors - bank[kth]).norm(dim=1)


def _products(vectors: Tensor, bank: Tensor) -> Tensor:
    """`vectors @ bank.T`. A convolution goes to oneDNN, which on AMD cores takes half the time."""
    if not vectors.is_cpu:
        return vectors @ bank.T
    as_pixels = vectors[None, :, None].movedim(-1, 1)
    products = F.conv2d(as_pixels, bank[:, :, None, None])
    return products.movedim(1, -1)[0, :, 0]

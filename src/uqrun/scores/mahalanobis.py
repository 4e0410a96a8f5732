"""The least squared Mahalanobis distance to a class (Lee et al., 2018).

The features have length 1, as in Müller and Hein (2025).
"""

import torch
from torch import Tensor

from uqrun.scores.features import FeatureScore, State, TrainingFeatures

LEAST_SHRINKAGE = 1e-6
MOST_SHRINKAGE = 0.5
AMPLE_SAMPLES_PER_DIMENSION = 5
SMALLEST_VARIANCE = 1e-12  # for features that do not vary at all


class Mahalanobis(FeatureScore):
    name = "mahalanobis"

    def fit_features(self, training: TrainingFeatures, val: object) -> State:
        return fit_gaussians(training.counts, training.sums, training.products)

    def of_vectors(self, vectors: Tensor, state: State) -> Tensor:
        return least_distance(vectors, state)


def fit_gaussians(counts: Tensor, sums: Tensor, products: Tensor) -> State:
    """One for each class that occurs, with a shared covariance."""
    occurs = counts > 0
    means = sums[occurs] / counts[occurs].unsqueeze(1)
    total = float(counts.sum())
    covariance = (products - means.T @ sums[occurs]) / total

    width = len(covariance)
    shortfall = max(0, 1 - total / (AMPLE_SAMPLES_PER_DIMENSION * width))
    shrinkage = max(LEAST_SHRINKAGE, MOST_SHRINKAGE * shortfall**2)
    variances, axes = torch.linalg.eigh(covariance)
    variances = variances.clamp(min=0)
    variances = variances + (shrinkage * variances.mean()).clamp(min=SMALLEST_VARIANCE)
    whitening = axes * variances.rsqrt()
    centre = sums.sum(dim=0) / total  # so that float32 subtracts no large numbers later
    return {
        "centre": centre.float(),
        "whitening": whitening.float(),
        "means": ((means - centre) @ whitening).float(),
    }


def least_distance(vectors: Tensor, state: State) -> Tensor:
    white = (vectors - state["centre"]) @ state["whitening"]
    means = state["means"]
    nearest = (means.square().sum(dim=1) - 2 * white @ means.T).argmin(dim=1)
    return (white - means[nearest]).square().sum(dim=1)

"""The distance to the nearest class, less that under one Gaussian over all (Ren et al., 2021)."""

from torch import Tensor

from uqrun.scores.features import FeatureScore, State, TrainingFeatures
from uqrun.scores.mahalanobis import fit_gaussians, least_distance

OF_ALL = "all."


class RelativeMahalanobis(FeatureScore):
    name = "relative_mahalanobis"

    def fit_features(self, training: TrainingFeatures, val: object) -> State:
        counts, sums, products = training.counts, training.sums, training.products
        of_all = fit_gaussians(counts.sum(0, keepdim=True), sums.sum(0, keepdim=True), products)
        by_class = fit_gaussians(counts, sums, products)
        return by_class | {OF_ALL + name: tensor for name, tensor in of_all.items()}

    def of_vectors(self, vectors: Tensor, state: State) -> Tensor:
        of_all = {name.removeprefix(OF_ALL): state[name] for name in state if OF_ALL in name}
        return least_distance(vectors, state) - least_distance(vectors, of_all)

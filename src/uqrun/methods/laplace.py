"""Last-layer Laplace (Kristiadi et al., 2020).

The Hessian is Kronecker-factored (Ritter et al., 2018). In segmentation an image counts as one
observation, since independent pixels would leave no spread at all. Each draw's weights are made
again from a seed when they are needed, so memory does not grow with the number of draws.
"""

import functools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from uqrun.core.noise import hashed_uniform, to_normal
from uqrun.core.prediction import at_label
from uqrun.core.task import Task, is_known
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models.copies import duplicate
from uqrun.models.fx import SplitNetwork, for_inference, split_before
from uqrun.models.layers import Layer, last_layer
from uqrun.models.weights import State
from uqrun.training.trainer import Trainer

log = logging.getLogger(__name__)

# A change to `weight_matrix` [C, D], as matrices whose product is its transpose [D, C]. For a few
# images it is far cheaper to pass their features through these than to multiply them out.
Offset = list[Tensor]

PRIOR_PRECISIONS = [10 ** (power / 2) for power in range(-4, 11)]


@dataclass(frozen=True)
class Posterior:
    """The Hessian's eigenvectors [C, C] and [D, D], its eigenvalues [C, D], and the draws' seed."""

    output_vectors: Tensor
    input_vectors: Tensor
    eigenvalues: Tensor
    seed: Tensor

    def noise(self, draw: int) -> Tensor:
        """[C, D], standard normal, and the same each time."""
        uniform = hashed_uniform((self.seed + draw).view(1), self.eigenvalues.numel())
        return to_normal(uniform).view_as(self.eigenvalues)

    def offset(self, noise: Tensor, precision: float | Tensor) -> Offset:
        """The noise, given the covariance (Hessian + precision I)^-1."""
        scaled = noise * (self.eigenvalues + precision).rsqrt()
        return [self.input_vectors, scaled.T, self.output_vectors.T]


@dataclass(kw_only=True)
class Laplace(Method):
    num_estimators: int = 20
    prior_precision: PositiveFloat | None  # None chooses it by the NLL on val

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not loss.reads_logits:
            raise Refusal(
                "method=laplace needs a network that gives logits. Choose a loss other than dec."
            )
        last_layer(network, task, "method=laplace")

    @torch.no_grad()
    def fit(self, trainer: Trainer) -> State:
        self._split_at_last_layer(trainer.network(), trainer.data.task)
        training_inputs = (x for x, _ in trainer.inputs(trainer.data.train))
        posterior = fit_posterior(self.network, self.layer, training_inputs)
        precision = self.prior_precision
        if precision is None:
            nlls = self._nlls(posterior, trainer.inputs(trainer.data.val))
            precision = PRIOR_PRECISIONS[int(nlls.argmin())]
        log.info("Laplace: prior precision %g", precision)
        return vars(posterior) | {"prior_precision": torch.tensor(precision)}

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self._split_at_last_layer(network, task)
        self.state = state

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        features = self.split.prefix(x)
        for offset in self._offsets():
            yield self._outputs(features, offset)

    def _split_at_last_layer(self, network: nn.Module, task: Task) -> None:
        self.network = for_inference(duplicate(network), task)
        self.layer = last_layer(self.network, task, "method=laplace")
        self.split: SplitNetwork = split_before(self.network, task, [self.layer])

    def _offsets(self) -> Iterator[Offset]:
        if "weights" in self.state:  # release 0.1 stored every draw's matrix
            mode = weight_matrix(self.layer)
            yield from ([(matrix - mode).T] for matrix in self.state["weights"])
            return
        tensors = dict(self.state)
        precision = tensors.pop("prior_precision")
        posterior = Posterior(**tensors)
        for draw in range(self.num_estimators):
            yield posterior.offset(posterior.noise(draw), precision)

    def _outputs(self, features: tuple[Any, ...], offset: Offset) -> Tensor:
        def add_offset(_layer: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
            return outputs + _apply(self.layer, offset, inputs[0]).view_as(outputs)

        with self.layer.register_forward_hook(add_offset, prepend=True):
            return self.split.suffix(*features)

    def _nlls(self, posterior: Posterior, batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
        """For each prior precision, the total NLL of the pooled draws, but for a constant."""
        nlls = posterior.eigenvalues.new_zeros(len(PRIOR_PRECISIONS), dtype=torch.float64)
        for x, labels in batches:
            features = self.split.prefix(x)
            log_totals = x.new_full((len(PRIOR_PRECISIONS), *labels.shape), -torch.inf)
            for draw in range(self.num_estimators):
                noise = posterior.noise(draw)
                for log_total, precision in zip(log_totals, PRIOR_PRECISIONS):
                    logits = self._outputs(features, posterior.offset(noise, precision))
                    log_prob = at_label(logits.log_softmax(dim=1), labels)
                    torch.logaddexp(log_total, log_prob, out=log_total)
            nlls -= (log_totals * is_known(labels)).flatten(start_dim=1).sum(dim=1)
        return nlls


def weight_matrix(layer: Layer) -> Tensor:
    """[C, D], with any bias as the last column."""
    weights = layer.weight.flatten(start_dim=1)
    if layer.bias is None:
        return weights
    return torch.cat([weights, layer.bias.unsqueeze(1)], dim=1)


def _apply(layer: Layer, offset: Offset, x: Tensor) -> Tensor:
    """What the offset adds to the layer's outputs."""
    if isinstance(layer, nn.Linear):
        return torch.linalg.multi_dot([_feature_vectors(layer, x).float(), *offset])
    matrix = functools.reduce(torch.matmul, offset).T
    if layer.bias is None:
        return layer._conv_forward(x, matrix.reshape(layer.weight.shape), None)
    return layer._conv_forward(x, matrix[:, :-1].reshape(layer.weight.shape), matrix[:, -1])


@torch.no_grad()
def fit_posterior(network: nn.Module, layer: Layer, batches: Iterable[Tensor]) -> Posterior:
    """The NLL's Hessian in `weight_matrix` is about of_outputs [C, C] ⊗ of_inputs [D, D]."""
    classes, width = weight_matrix(layer).shape
    of_outputs = layer.weight.new_zeros(classes, classes, dtype=torch.float64)
    of_inputs = layer.weight.new_zeros(width, width, dtype=torch.float64)

    def observe(_layer: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> None:
        features = _feature_vectors(layer, inputs[0])
        classes_last = logits.movedim(1, -1) if isinstance(layer, nn.Conv2d) else logits
        rows = classes_last.reshape(-1, classes)
        probs = (rows.sigmoid() if classes == 1 else rows.softmax(dim=1)).double()
        weight = len(logits) / len(probs)  # so that each image counts once
        of_inputs.add_(features.T @ features, alpha=weight)
        of_outputs.add_(probs.sum(dim=0).diag() - probs.T @ probs, alpha=weight)

    images = 0
    with layer.register_forward_hook(observe, prepend=True):
        for x in batches:
            network(x)
            images += len(x)
    output_values, output_vectors = torch.linalg.eigh(of_outputs / images)
    input_values, input_vectors = torch.linalg.eigh(of_inputs)
    return Posterior(
        output_vectors=_with_fixed_signs(output_vectors).float(),
        input_vectors=_with_fixed_signs(input_vectors).float(),
        eigenvalues=torch.outer(output_values.clamp(min=0), input_values.clamp(min=0)).float(),
        seed=torch.randint(2**31, ()).to(layer.weight.device),
    )


def _with_fixed_signs(eigenvectors: Tensor) -> Tensor:
    """Otherwise rounding decides them, and with them the draws. Any irregular direction serves."""
    direction = torch.arange(1, len(eigenvectors) + 1).to(eigenvectors).sqrt()
    return eigenvectors * torch.where(eigenvectors.T.mv(direction) < 0, -1, 1)


def _feature_vectors(layer: Layer, x: Tensor) -> Tensor:
    """[n, D]: what `weight_matrix` multiplies, for each image or pixel."""
    if isinstance(layer, nn.Conv2d):
        x = F.unfold(x, layer.kernel_size, layer.dilation, _padding(layer), layer.stride).mT
    features = x.reshape(-1, x.shape[-1])
    if layer.bias is None:
        return features
    return F.pad(features, (0, 1), value=1)


def _padding(layer: nn.Conv2d) -> tuple[int, ...]:
    if not isinstance(layer.padding, str):
        return layer.padding
    if layer.padding == "valid":
        return 0, 0
    return tuple(step * (side - 1) // 2 for side, step in zip(layer.kernel_size, layer.dilation))

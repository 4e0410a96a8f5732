"""Last-layer Laplace (Kristiadi et al., 2020).

The Hessian is Kronecker-factored (Ritter et al., 2018). In segmentation an image counts as one
observation, since independent pixels would leave no spread at all.
"""

import copy
import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from uqrun.core.prediction import at_label
from uqrun.core.task import Task, is_known
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models.builder import example_input_for
from uqrun.models.fx import for_inference, split_where
from uqrun.models.weights import State
from uqrun.training.trainer import Trainer

log = logging.getLogger(__name__)

Layer = nn.Linear | nn.Conv2d
PRIOR_PRECISIONS = [10 ** (power / 2) for power in range(-4, 11)]


@dataclass(kw_only=True)
class Laplace(Method):
    num_estimators: int = 20
    prior_precision: PositiveFloat | None  # None chooses it by the NLL on val

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not loss.reads_logits:
            raise Refusal(
                "method=laplace needs a network that gives logits. Choose a loss other than dec."
            )
        last_layer(network, task)

    @torch.no_grad()
    def fit(self, trainer: Trainer) -> State:
        self.setup(trainer.network(), state={}, task=trainer.data.task)
        training_inputs = (x for x, _ in trainer.inputs(trainer.data.train))
        hessian = kronecker_hessian(self.network, self.layer, training_inputs)

        mode = weight_matrix(self.layer)
        noise = torch.randn(self.num_estimators, *mode.shape).to(hessian.outputs)
        precisions = [self.prior_precision] if self.prior_precision else PRIOR_PRECISIONS
        candidates = [(mode + offsets).float() for offsets in hessian.offsets(noise, precisions)]
        best = int(self._nlls(candidates, trainer.inputs(trainer.data.val)).argmin())
        log.info("Laplace: prior precision %g", precisions[best])
        return {"weights": candidates[best], "prior_precision": torch.tensor(precisions[best])}

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self.state = state
        self.network = for_inference(copy.deepcopy(network), task)
        self.layer = last_layer(self.network, task)
        calls: list[nn.Module] = []
        with self.layer.register_forward_hook(lambda layer, *_: calls.append(layer)):
            self.split = split_where(self.network, task, reached=lambda: bool(calls))

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        return self._outputs(self.split.prefix(x), self.state["weights"])

    def _outputs(self, features: tuple[Any, ...], matrices: Tensor) -> Iterator[Tensor]:
        for matrix in matrices:
            set_weight_matrix(self.layer, matrix)
            yield self.split.suffix(*features)

    def _nlls(self, candidates: list[Tensor], batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
        """The total NLL of each candidate's pooled draws."""
        nlls = candidates[0].new_zeros(len(candidates), dtype=torch.float64)
        for x, labels in batches:
            features = self.split.prefix(x)
            for number, matrices in enumerate(candidates):
                outputs = self._outputs(features, matrices)
                draws = [at_label(logits.log_softmax(dim=1), labels) for logits in outputs]
                log_mean = torch.stack(draws).logsumexp(dim=0) - math.log(len(draws))
                nlls[number] -= (log_mean * is_known(labels)).sum()
        return nlls


@torch.no_grad()
def last_layer(network: nn.Module, task: Task) -> Layer:
    """The last module with weights of its own that runs."""
    calls: list[nn.Module] = []
    hooks = [
        module.register_forward_hook(lambda layer, *_: calls.append(layer))
        for module in network.modules()
        if list(module.parameters(recurse=False))
    ]
    network(example_input_for(network, task))
    for hook in hooks:
        hook.remove()
    layer = calls[-1] if calls else None
    is_dense = isinstance(layer, Layer) and getattr(layer, "groups", 1) == 1
    if isinstance(layer, Layer) and is_dense and len(layer.weight) == len(task.classes):
        return layer
    raise Refusal(
        "method=laplace needs a last Linear or Conv2d layer with an output for each class, "
        f"not {layer}."
    )


def weight_matrix(layer: Layer) -> Tensor:
    """[C, D], with any bias as the last column."""
    weights = layer.weight.flatten(start_dim=1)
    if layer.bias is None:
        return weights
    return torch.cat([weights, layer.bias.unsqueeze(1)], dim=1)


def set_weight_matrix(layer: Layer, matrix: Tensor) -> None:
    if layer.bias is not None:
        layer.bias.data.copy_(matrix[:, -1])
        matrix = matrix[:, :-1]
    layer.weight.data.copy_(matrix.reshape(layer.weight.shape))


@dataclass(frozen=True)
class KroneckerHessian:
    """The NLL's Hessian in `weight_matrix` is about `outputs` [C, C] ⊗ `inputs` [D, D]."""

    outputs: Tensor
    inputs: Tensor

    def offsets(self, noise: Tensor, precisions: list[float]) -> Iterator[Tensor]:
        """Normal noise [T, C, D], given the covariance (Hessian + precision I)^-1 of each prior."""
        output_values, output_vectors = torch.linalg.eigh(self.outputs)
        input_values, input_vectors = torch.linalg.eigh(self.inputs)
        eigenvalues = torch.outer(output_values.clamp(min=0), input_values.clamp(min=0))
        for precision in precisions:
            yield output_vectors @ (noise / (eigenvalues + precision).sqrt()) @ input_vectors.T


@torch.no_grad()
def kronecker_hessian(
    network: nn.Module, layer: Layer, batches: Iterable[Tensor]
) -> KroneckerHessian:
    classes, width = weight_matrix(layer).shape
    of_outputs = layer.weight.new_zeros(classes, classes, dtype=torch.float64)
    of_inputs = layer.weight.new_zeros(width, width, dtype=torch.float64)

    def observe(_layer: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> None:
        features = _feature_vectors(layer, inputs[0])
        classes_last = logits.movedim(1, -1) if isinstance(layer, nn.Conv2d) else logits
        probs = classes_last.reshape(-1, classes).softmax(dim=1).double()
        weight = len(logits) / len(probs)  # so that each image counts once
        of_inputs.add_(features.T @ features, alpha=weight)
        of_outputs.add_(probs.sum(dim=0).diag() - probs.T @ probs, alpha=weight)

    images = 0
    with layer.register_forward_hook(observe):
        for x in batches:
            network(x)
            images += len(x)
    return KroneckerHessian(outputs=of_outputs / images, inputs=of_inputs)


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

"""Last-layer Laplace (Kristiadi et al., 2020), with a Kronecker-factored Hessian (Ritter et al., 2018).

For segmentation an image counts as one observation: taking its pixels as independent would leave no spread at all.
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

from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method, require_logits
from uqrun.methods.tracing import for_inference, probe_for, split
from uqrun.models.weights import State
from uqrun.prediction import at_label
from uqrun.task import Task
from uqrun.training.trainer import Trainer

log = logging.getLogger(__name__)

Layer = nn.Linear | nn.Conv2d
PRECISIONS = [10 ** (power / 2) for power in range(-4, 11)]


@torch.no_grad()
def last_layer(network: nn.Module, task: Task) -> Layer:
    ran: list[Any] = []
    layers = [module for module in network.modules() if list(module.parameters(recurse=False))]
    hooks = [layer.register_forward_hook(lambda layer, *_: ran.append(layer)) for layer in layers]
    network(probe_for(network, task))
    for hook in hooks:
        hook.remove()
    layer = ran[-1] if ran else None
    if not isinstance(layer, Layer) or len(layer.weight) != len(task.classes) or getattr(layer, "groups", 1) > 1:
        raise Refusal(f"method=laplace needs a last Linear or Conv2d layer with an output for each class, not {layer}.")
    return layer


def weight_matrix(layer: Layer) -> Tensor:
    """[C, D], with the bias as the last column."""
    return torch.cat([layer.weight.flatten(1), *([] if layer.bias is None else [layer.bias[:, None]])], dim=1)


@torch.no_grad()
def kronecker_factors(network: nn.Module, layer: Layer, inputs: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """G [C, C] and A [D, D], such that the NLL's Hessian in `weight_matrix` is about G ⊗ A."""
    classes, width = weight_matrix(layer).shape
    outer, inner = (layer.weight.new_zeros(side, side, dtype=torch.float64) for side in (classes, width))

    def observe(_layer: nn.Module, given: tuple[Tensor], logits: Tensor) -> None:
        (x,), images = given, len(logits)
        if isinstance(layer, nn.Conv2d):
            same = [step * (side - 1) // 2 for side, step in zip(layer.kernel_size, layer.dilation)]
            padding: Any = {"same": same, "valid": 0}.get(str(layer.padding), layer.padding)
            x = F.unfold(x, layer.kernel_size, layer.dilation, padding, layer.stride).mT
            logits = logits.movedim(1, -1)
        features, probs = x.reshape(-1, x.shape[-1]), logits.reshape(-1, classes).softmax(1).double()
        features = features if layer.bias is None else F.pad(features, (0, 1), value=1)
        inner.add_(features.T @ features, alpha=images / len(probs))
        outer.add_(probs.sum(0).diag() - probs.T @ probs, alpha=images / len(probs))

    images = 0
    with layer.register_forward_hook(observe):
        for x in inputs:
            images += len(network(x))
    return outer / images, inner


def offsets(factors: tuple[Tensor, Tensor], noise: Tensor, precisions: list[float]) -> Iterator[Tensor]:
    """For each prior precision, standard normal noise [T, C, D] given the covariance (G ⊗ A + precision I)^-1."""
    (g, left), (a, right) = map(torch.linalg.eigh, factors)
    for precision in precisions:
        yield left @ (noise / (torch.outer(g.clamp(min=0), a.clamp(min=0)) + precision).sqrt()) @ right.T


@dataclass
class Laplace(Method):
    num_estimators: int = 20
    prior_precision: PositiveFloat | None = None  # None chooses it by the NLL on val

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        require_logits(loss, "laplace")
        last_layer(network, task)

    @torch.no_grad()
    def fit(self, trainer: Trainer) -> State:
        self.setup(trainer.network(), {}, trainer.data.task)
        factors = kronecker_factors(self.network, self.layer, (x for x, _ in trainer.inputs(trainer.data.train)))
        mode = weight_matrix(self.layer)
        noise = torch.randn(self.num_estimators, *mode.shape).to(factors[0])
        precisions = [self.prior_precision] if self.prior_precision else PRECISIONS
        candidates = [(mode + offset).float() for offset in offsets(factors, noise, precisions)]
        nll = torch.zeros(len(candidates), dtype=torch.float64, device=mode.device)
        for x, labels in trainer.inputs(trainer.data.val):
            features = self.head(x)
            for number, weights in enumerate(candidates):
                draws = [at_label(logits.log_softmax(1), labels) for logits in self._outputs(features, weights)]
                nll[number] -= ((torch.stack(draws).logsumexp(0) - math.log(len(draws))) * (labels >= 0)).sum()
        best = int(nll.argmin())
        log.info("Laplace: prior precision %g", precisions[best])
        return {"weights": candidates[best], "prior_precision": torch.tensor(precisions[best])}

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self.network, self.state = for_inference(copy.deepcopy(network), task), state
        self.layer = last_layer(self.network, task)
        ran: list[Tensor] = []
        with self.layer.register_forward_hook(lambda _layer, _inputs, output: ran.append(output)):
            self.head, self.tail = split(self.network, probe_for(network, task), lambda: bool(ran))

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        return self._outputs(self.head(x), self.state["weights"])

    def _outputs(self, features: tuple[Any, ...], weights: Tensor) -> Iterator[Tensor]:
        weight, bias = self.layer.weight, self.layer.bias
        for matrix in weights:
            weight.data.copy_(matrix[:, : weight[0].numel()].reshape(weight.shape))
            if bias is not None:
                bias.data.copy_(matrix[:, -1])
            yield self.tail(*features)

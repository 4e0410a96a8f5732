"""SNGP (Liu et al., 2020): bounded spectral norms, and a Gaussian process on random features.

As in the authors' code, one covariance serves all classes. Unlike theirs, a pretrained layer whose
norm is already above the bound keeps that norm as its own bound, so that converting spoils nothing.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.utils import parametrize

from uqrun.core.prediction import at_label
from uqrun.core.task import Task, is_known
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models.copies import duplicate
from uqrun.models.dataflow import calls_that_count
from uqrun.models.fx import for_inference
from uqrun.models.layers import Layer, last_layer, replace_layer
from uqrun.models.weights import State
from uqrun.training.hook import TrainingHook
from uqrun.training.trainer import Trainer

log = logging.getLogger(__name__)

FEATURES_FOR_IMAGES = 1024
FEATURES_FOR_PIXELS = 128
FIRST_POWER_ITERATIONS = 15
# The values of λ that are tried. The variance is at most about 1, and for pixels far below it.
MEAN_FIELD_FACTORS = [0, *(10 ** (power / 2) for power in range(-2, 19))]


class SpectralBound(nn.Module):
    """A parametrization, which scales a weight down if its largest singular value is too large."""

    def __init__(self, weight: Tensor, bound: float) -> None:
        super().__init__()
        self.left = nn.Buffer(F.normalize(torch.randn(len(weight)), dim=0))
        for _ in range(FIRST_POWER_ITERATIONS):
            self._iterate(weight.flatten(start_dim=1))
        self.bound = nn.Buffer(self._norm(weight.detach()).clamp(min=bound))

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            if self.training:
                self._iterate(weight.flatten(start_dim=1))
            return weight * (self.bound / self._norm(weight).maximum(self.bound))

    @torch.no_grad()
    def _iterate(self, matrix: Tensor) -> None:
        self.left.copy_(F.normalize(matrix.mv(matrix.T.mv(self.left)), dim=0))

    def _norm(self, weight: Tensor) -> Tensor:
        return weight.flatten(start_dim=1).T.mv(self.left.clone()).norm()


class GaussianProcess(nn.Module):
    """It takes the place of a last layer: frozen random Fourier features f, and a linear map."""

    stays_whole = True
    features: Tensor  # those of the last pass in evaluation mode, with their own axis last

    def __init__(self, layer: Layer, count: int) -> None:
        super().__init__()
        classes = len(layer.weight)
        self.is_convolution = isinstance(layer, nn.Conv2d)
        self.projection: Layer
        if isinstance(layer, nn.Conv2d):
            geometry = {name: getattr(layer, name) for name in ("stride", "padding", "dilation")}
            self.projection = nn.Conv2d(layer.in_channels, count, layer.kernel_size, **geometry)  # type: ignore[arg-type]
        else:
            self.projection = nn.Linear(layer.in_features, count)
        # The kernel's length is the root of the input's size: how far apart standard inputs lie.
        nn.init.normal_(self.projection.weight, std=layer.weight[0].numel() ** -0.5)
        assert self.projection.bias is not None
        nn.init.uniform_(self.projection.bias, 0, 2 * math.pi)
        self.projection.requires_grad_(requires_grad=False)
        self.scale = math.sqrt(2 / count)
        self.output = nn.Linear(count, classes)
        # With P = I + the sum of f f' over `train`, f' inv(P) f is the squared length of f @ this.
        self.whitening = nn.Buffer(torch.eye(count))

    def forward(self, x: Tensor) -> Tensor:
        angles = self.projection(x)
        if self.is_convolution:
            angles = angles.movedim(1, -1)
        features = self.scale * angles.float().cos()
        if not self.training:
            self.features = features.detach()
        logits = self.output(features)
        return logits.movedim(-1, 1) if self.is_convolution else logits

    def variance(self) -> Tensor:
        """Of the last pass."""
        with torch.autocast(self.features.device.type, enabled=False):
            return (self.features @ self.whitening).square_().sum(dim=-1)


@dataclass(frozen=True)
class DistanceAwareness(TrainingHook):
    bound: float
    features: int | None

    def convert(self, network: nn.Module, task: Task) -> nn.Module:
        last = last_layer(network, task, "method=sngp")
        if task.segmentation and isinstance(last, nn.Linear):
            raise Refusal("method=sngp needs a segmenter whose last layer is a Conv2d.")
        for layer in dict.fromkeys(call.module for call in calls_that_count(network, task)):
            if isinstance(layer, Layer) and layer is not last and layer.weight.requires_grad:
                bound = SpectralBound(layer.weight, self.bound).eval()
                parametrize.register_parametrization(layer, "weight", bound)
        count = self.features or (FEATURES_FOR_PIXELS if task.segmentation else FEATURES_FOR_IMAGES)
        return replace_layer(network, last, GaussianProcess(last, count)).eval()

    def after_training(self, network: nn.Module, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        head = _head_of(network)
        count = len(head.whitening)
        identity = torch.eye(count, dtype=torch.float64, device=head.whitening.device)
        precision = identity.clone()
        for x, _ in batches:
            network(x)
            features = head.features.reshape(-1, count).double()
            precision += features.T @ features
        root = torch.linalg.cholesky(precision)
        head.whitening.copy_(torch.linalg.solve_triangular(root, identity, upper=False).T)


@dataclass(kw_only=True)
class Sngp(Method):
    bound: PositiveFloat
    features: PositiveInt | None

    def plain_draws(self) -> list[Callable[[Tensor], Tensor]]:
        return [self._draw] if type(self).draws is Sngp.draws else []

    def training_hook(self) -> TrainingHook:
        return DistanceAwareness(self.bound, self.features)

    def check(self, network: nn.Module, task: Task, loss: Loss) -> None:
        if not loss.reads_logits:
            raise Refusal(
                "method=sngp needs a network that gives logits. Choose a loss other than dec."
            )

    @torch.no_grad()
    def fit(self, trainer: Trainer) -> State:
        """λ, by the NLL on `val`."""
        self.setup(trainer.network(), {}, trainer.data.task)
        nlls = torch.zeros(len(MEAN_FIELD_FACTORS), device=trainer.runtime.device).double()
        for x, labels in trainer.inputs(trainer.data.val):
            logits = self._pass(x)
            for nll, factor in zip(nlls, MEAN_FIELD_FACTORS):
                log_probs = self._mean_field(logits, factor).log_softmax(dim=1)
                nll -= (at_label(log_probs, labels) * is_known(labels)).sum()
        factor = MEAN_FIELD_FACTORS[int(nlls.argmin())]
        log.info("SNGP: mean-field factor %g", factor)
        return {"factor": torch.tensor(float(factor))}

    def setup(self, network: nn.Module, state: State, task: Task) -> None:
        self.network = for_inference(duplicate(network), task)
        self.head = _head_of(self.network)
        self.state = state

    def draws(self, x: Tensor) -> Iterator[Tensor]:
        yield self._draw(x)

    def scores(self) -> dict[str, Tensor]:
        return {"gp_variance": self.variance}

    def _draw(self, x: Tensor) -> Tensor:
        return self._mean_field(self._pass(x), self.state["factor"])

    def _pass(self, x: Tensor) -> Tensor:
        logits = self.network(x)
        self.variance = self.head.variance()
        if logits.ndim == 4:
            enlarged = F.interpolate(self.variance.unsqueeze(1), logits.shape[2:], mode="bilinear")
            self.variance = enlarged.squeeze(1)
        else:
            self.variance = self.variance.reshape(len(x), -1).mean(dim=1)
        return logits

    def _mean_field(self, logits: Tensor, factor: float | Tensor) -> Tensor:
        return logits * (1 + factor * self.variance.unsqueeze(1)).rsqrt()


def _head_of(network: nn.Module) -> GaussianProcess:
    return next(module for module in network.modules() if isinstance(module, GaussianProcess))

"""Rescaling the pooled log-probabilities: by a temperature, by a vector, or by a matrix.

The first two are Guo et al.'s (2017). After its temperature, the vector is penalised as
Berta et al. (2025) penalise the matrix, so that neither overfits a small `val`.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrun.core.prediction import along_classes

MOST_CLASSES_FOR_A_MATRIX = 100


class Calibrator:
    """A map of log-probabilities to logits. With all its `parameters` zero, it changes nothing."""

    parameters: Tensor

    def logits(self, log_probs: Tensor, parameters: Tensor) -> Tensor:
        """Both are [B, C, *S]."""
        raise NotImplementedError

    def describe(self) -> dict[str, object]:
        """For the `calibration` of metrics.json."""
        raise NotImplementedError

    def fit(self, log_probs: Tensor, labels: Tensor, images: int) -> None:
        """From log-probabilities [n, C], which for masks are pixels of only so many `images`."""
        raise NotImplementedError

    def reset_to_identity(self) -> None:
        self.parameters.zero_()

    def __call__(self, log_probs: Tensor) -> Tensor:
        self.parameters = self.parameters.to(log_probs.device)
        return self.logits(log_probs, self.parameters.to(log_probs.dtype)).log_softmax(dim=1)

    def _minimise(
        self,
        log_probs: Tensor,
        labels: Tensor,
        start: Tensor,
        penalty: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """The parameters with the least mean NLL and penalty, which is of their change."""
        change = torch.zeros_like(start, dtype=torch.float64, requires_grad=True)
        # As [1, C, n], in which a softmax over few classes is much faster.
        inputs = log_probs.T.unsqueeze(0).double().contiguous()
        targets = labels.unsqueeze(0)
        optimizer = torch.optim.LBFGS(
            [change], max_iter=100, tolerance_grad=1e-6, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            optimizer.zero_grad()
            value = F.cross_entropy(self.logits(inputs, start + change), targets) + penalty(change)
            value.backward()
            return value

        optimizer.step(objective)
        return (start + change.detach()).float()


class Temperature(Calibrator):
    """Its one parameter is the log of 1 / temperature."""

    def logits(self, log_probs: Tensor, parameters: Tensor) -> Tensor:
        return log_probs * along_classes(parameters.exp(), like=log_probs)

    def fit(self, log_probs: Tensor, labels: Tensor, images: int) -> None:
        """A standard normal prior, worth about one prediction, keeps it finite if none is wrong."""

        def prior(change: Tensor) -> Tensor:
            return change.square().sum() / (2 * len(labels))

        self.parameters = self._minimise(log_probs, labels, torch.zeros(1, 1), prior)

    def describe(self) -> dict[str, object]:
        return {"temperature": float((-self.parameters).exp())}


class Vector(Calibrator):
    """Each class has the log of a scale, and a bias."""

    def logits(self, log_probs: Tensor, parameters: Tensor) -> Tensor:
        log_scale, bias = parameters
        scaled = log_probs * along_classes(log_scale.exp(), like=log_probs)
        return scaled + along_classes(bias, like=log_probs)

    def fit(self, log_probs: Tensor, labels: Tensor, images: int) -> None:
        classes = log_probs.shape[1]
        start = torch.zeros(2, classes)
        start[0] = _fitted_temperature(log_probs, labels, images).parameters.squeeze()
        self.parameters = self._minimise(
            log_probs, labels, start, lambda change: classes / images * change.square().sum()
        )

    def describe(self) -> dict[str, object]:
        log_scale, bias = self.parameters
        return {"scale": log_scale.exp().tolist(), "bias": bias.tolist()}


class Structured(Calibrator):
    """With x the log-probabilities after a temperature, the logits are x + Ax + b.

    The parameters' rows are the log of 1 / temperature in each place, b, and then A. For many
    classes A is diagonal, and one row.
    """

    def logits(self, log_probs: Tensor, parameters: Tensor) -> Tensor:
        log_scale, bias, matrix = parameters[0, 0].detach(), parameters[1], parameters[2:]
        x = (log_probs * log_scale.exp()).log_softmax(dim=1)
        if len(matrix) == 1:
            mixed = x * along_classes(matrix, like=x)
        else:
            mixed = torch.einsum("ij,bj...->bi...", matrix, x)
        return x + mixed + along_classes(bias, like=x)

    def fit(self, log_probs: Tensor, labels: Tensor, images: int) -> None:
        classes = log_probs.shape[1]
        is_full = classes <= MOST_CLASSES_FOR_A_MATRIX
        start = torch.zeros(2 + (classes if is_full else 1), classes)
        start[0] = _fitted_temperature(log_probs, labels, images).parameters.squeeze()
        weights = torch.full_like(start, classes / images)
        if is_full:
            weights[2:] *= 1 + (classes - 2) * (1 - torch.eye(classes))  # C - 1 off the diagonal
        self.parameters = self._minimise(
            log_probs, labels, start, lambda change: (weights * change.square()).sum()
        )

    def describe(self) -> dict[str, object]:
        return {
            "temperature": float((-self.parameters[0, 0]).exp()),
            "bias": self.parameters[1].tolist(),
            "matrix": self.parameters[2:].squeeze(0).tolist(),
        }


def _fitted_temperature(log_probs: Tensor, labels: Tensor, images: int) -> Temperature:
    temperature = Temperature()
    temperature.fit(log_probs, labels, images)
    return temperature

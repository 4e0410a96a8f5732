"""Temperature and vector scaling (Guo et al., 2017), of the pooled log-probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrun.core.prediction import along_classes


class Calibrator:
    """A map of log-probabilities to logits. With all its `parameters` zero, it changes nothing."""

    parameters: Tensor

    def parameter_shape(self, classes: int) -> tuple[int, ...]:
        raise NotImplementedError

    def logits(self, log_probs: Tensor, parameters: Tensor) -> Tensor:
        """Both are [B, C, *S]."""
        raise NotImplementedError

    def describe(self) -> dict[str, object]:
        """For the `calibration` of metrics.json."""
        raise NotImplementedError

    def fit(self, log_probs: Tensor, labels: Tensor) -> None:
        """Minimise the NLL of log-probabilities [n, C].

        A standard normal prior, worth about one prediction, keeps the fit finite if none is wrong.
        """
        shape = self.parameter_shape(log_probs.shape[1])
        parameters = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
        # As [1, C, n], in which a softmax over few classes is much faster.
        inputs = log_probs.T.unsqueeze(0).double().contiguous()
        targets = labels.unsqueeze(0)
        optimizer = torch.optim.LBFGS(
            [parameters], max_iter=60, tolerance_grad=1e-6, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            optimizer.zero_grad()
            nll = F.cross_entropy(self.logits(inputs, parameters), targets, reduction="sum")
            prior = parameters.square().sum() / 2
            value = (nll + prior) / len(labels)
            value.backward()
            return value

        optimizer.step(objective)
        self.parameters = parameters.detach().float()

    def reset_to_identity(self) -> None:
        self.parameters.zero_()

    def __call__(self, log_probs: Tensor) -> Tensor:
        return self.logits(log_probs, self.parameters.to(log_probs)).log_softmax(dim=1)


class Temperature(Calibrator):
    """Its one parameter is the log of 1 / temperature."""

    def parameter_shape(self, classes: int) -> tuple[int, ...]:
        return 1, 1

    def logits(self, log_probs: Tensor, parameters: Tensor) -> Tensor:
        return log_probs * along_classes(parameters.exp(), like=log_probs)

    def describe(self) -> dict[str, object]:
        return {"temperature": float((-self.parameters).exp())}


class Vector(Calibrator):
    """Each class has the log of a scale, and a bias."""

    def parameter_shape(self, classes: int) -> tuple[int, ...]:
        return 2, classes

    def logits(self, log_probs: Tensor, parameters: Tensor) -> Tensor:
        log_scale, bias = parameters
        scaled = log_probs * along_classes(log_scale.exp(), like=log_probs)
        return scaled + along_classes(bias, like=log_probs)

    def describe(self) -> dict[str, object]:
        log_scale, bias = self.parameters
        return {"scale": log_scale.exp().tolist(), "bias": bias.tolist()}

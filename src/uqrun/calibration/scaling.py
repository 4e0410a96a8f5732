"""Temperature and vector scaling (Guo et al., 2017), of the pooled log-probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrun.prediction import Prediction


class Scaling:
    """softmax(exp(log_scale) * log p + bias). `parameters` holds log_scale and any bias, so zero changes nothing."""

    parameters: Tensor

    def initial(self, classes: int) -> Tensor:
        raise NotImplementedError

    def describe(self) -> dict[str, object]:
        raise NotImplementedError

    def fit(self, log_probs: Tensor, labels: Tensor) -> None:
        """Minimise the NLL of rows [n, C].

        A standard normal prior, which weighs about as much as one row, keeps the fit finite when no row is wrong.
        """
        parameters = self.initial(log_probs.shape[1]).double().requires_grad_()
        rows = log_probs.T[None].double().contiguous()
        optimizer = torch.optim.LBFGS([parameters], max_iter=60, tolerance_grad=1e-6, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            optimizer.zero_grad()
            nll = F.cross_entropy(_scaled(rows, parameters), labels[None], reduction="sum")
            value = (nll + parameters.square().sum() / 2) / len(labels)
            value.backward()
            return value

        optimizer.step(objective)
        self.parameters = parameters.detach().float()

    def __call__(self, prediction: Prediction) -> Prediction:
        log_probs = prediction.log_probs
        return Prediction(_scaled(log_probs, self.parameters.to(log_probs)).log_softmax(1), prediction.method_scores)


def _scaled(log_probs: Tensor, parameters: Tensor) -> Tensor:
    log_scale, *bias = parameters.view(*parameters.shape, *[1] * (log_probs.ndim - 2))
    return log_probs * log_scale.exp() + bias[0] if bias else log_probs * log_scale.exp()


class Temperature(Scaling):
    def initial(self, classes: int) -> Tensor:
        return torch.zeros(1, 1)

    def describe(self) -> dict[str, object]:
        return {"temperature": float((-self.parameters).exp())}


class Vector(Scaling):
    def initial(self, classes: int) -> Tensor:
        return torch.zeros(2, classes)

    def describe(self) -> dict[str, object]:
        return {"scale": self.parameters[0].exp().tolist(), "bias": self.parameters[1].tolist()}

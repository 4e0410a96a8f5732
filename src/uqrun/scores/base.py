"""The seam between an uncertainty score and the rest of uqrun."""

import math
from collections.abc import Iterable

from torch import Tensor, nn

from uqrun.core.prediction import Draws, Prediction
from uqrun.core.task import Task


class Score:
    """A number for each image or pixel, which is higher where the prediction is more uncertain.

    A subclass gives `name` and `__call__`. It then appears in metrics.json, in the tables, in
    the pictures, in saved predictions and in `uqrun-predict`.
    """

    name: str
    follows_calibration = False  # whether it is computed again from the calibrated probabilities
    reports_mean = False  # whether its mean is a metric, and pictures may show it

    def applies_to(self, draws: Draws) -> bool:
        return True

    def fit(
        self, network: nn.Module, batches: Iterable[tuple[Tensor, Tensor]]
    ) -> dict[str, Tensor]:
        """The tensors that it needs, from the training inputs and labels. The run stores them."""
        return {}

    def setup(self, network: nn.Module, state: dict[str, Tensor], task: Task) -> None:
        """Take the trained network, and what `fit` returned. Both are on the device.

        Methods run copies of the network. For features, run this one on `prediction.draws.inputs`.
        """

    def __call__(self, prediction: Prediction) -> Tensor:
        """[B, *S]. Without an upper bound, values within 0.04% of each other may rank as ties."""
        raise NotImplementedError

    def upper_bound(self, classes: int) -> float | None:
        """For a score that runs from 0 to some limit."""
        return None

    def sort_key(self, prediction: Prediction) -> Tensor:
        """Orders as the score does. A bounded score crowds at both ends, so it takes log-odds."""
        values = prediction.scores[self.name]
        bound = self.upper_bound(prediction.log_probs.shape[1])
        if bound is None:
            return values
        return (values / bound).clamp_(0, 1).logit_()


def largest_entropy(classes: int) -> float:
    """With room for float32's rounding."""
    return math.log(classes) * (1 + 1e-6)

"""The proper scoring rules: negative log-likelihood, and the Brier score summed over classes."""

from torch import Tensor

from uqrun.core.prediction import at_label
from uqrun.metrics.base import NOT_NEGATIVE, Accumulator, Outcomes, SetInfo, per_block
from uqrun.metrics.resampling import Resampling


class Likelihood(Accumulator):
    always_listed = ("nll", "brier")
    value_range = NOT_NEGATIVE

    def __init__(self, info: SetInfo) -> None:
        super().__init__(info)
        self.count = per_block()
        self.nll = per_block()
        self.brier = per_block()

    def update(self, outcomes: Outcomes) -> None:
        log_probs = outcomes.prediction.log_probs
        log_prob_of_label = at_label(log_probs, outcomes.labels)
        sum_of_squares = (2 * log_probs).exp_().sum(dim=1)
        brier = sum_of_squares - 2 * log_prob_of_label.exp() + 1
        outcomes.add_by_image(self.count, outcomes.known)
        outcomes.add_by_image(self.nll, -log_prob_of_label * outcomes.known)
        outcomes.add_by_image(self.brier, brier * outcomes.known)

    def compute(self, resampling: Resampling) -> dict[str, Tensor]:
        count = resampling.total(self.count)
        return {
            "nll": resampling.total(self.nll) / count,
            "brier": resampling.total(self.brier) / count,
        }

    def is_finite(self) -> bool:
        """One output that is not finite spoils the sums, whatever its label."""
        return bool((self.nll + self.brier).isfinite().all())

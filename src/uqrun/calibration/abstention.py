"""A threshold of confidence that keeps the error rate among the accepted within a risk.

This is Learn-then-Test (Angelopoulos et al., 2021). `val` fixes a list of thresholds and where to
begin. On `calib` they are tried from strict to lax, until one's upper bound passes the risk.
"""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from uqrun.calibration.outcomes import HeldOutSample

CONFIDENCE = 0.9  # how often, over the choice of `calib`, the promise holds
COVERAGES = np.linspace(0, 1, 101)[1:]  # the shares of `val` that the thresholds accept
# Within an image or a group, errors come together. Student's bound over such units is only
# approximate, and their errors are skewed, so it needs this many and a level above the promise's.
FEWEST_CLUSTERS = 20
STUDENTS_LEVEL = 0.99
USUAL_RISKS = (0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
MARGIN = 1.1  # a default risk lies this far above what `val` suggests, since `calib` is not `val`


@dataclass(frozen=True)
class Counts:
    """[units, thresholds]: how many predictions each threshold accepts, and how many are wrong."""

    accepted: np.ndarray
    errors: np.ndarray
    clustered: bool  # whether a unit may hold several predictions

    @classmethod
    def of(
        cls, sample: HeldOutSample, thresholds: np.ndarray, unknown_above: float, *, clustered: bool
    ) -> Counts:
        _, unit = np.unique(sample.unit.numpy(), return_inverse=True)
        if not clustered:
            unit = np.zeros_like(unit)  # only their totals matter
        strictest = np.searchsorted(thresholds, sample.error_log_odds.numpy())
        ordinary = sample.unknown_score.numpy() <= unknown_above

        def accumulated(counted: np.ndarray) -> np.ndarray:
            table = np.zeros((unit.max() + 1, len(thresholds)))
            np.add.at(table, (unit[counted], strictest[counted]), 1)
            return table.cumsum(axis=1)

        return cls(accumulated(ordinary), accumulated(ordinary & sample.wrong.numpy()), clustered)

    def rates(self) -> np.ndarray:
        return self.errors.sum(axis=0) / self.accepted.sum(axis=0).clip(min=1)

    def upper_bounds(self) -> np.ndarray:
        """On each threshold's error rate. For independent images it is Clopper and Pearson's."""
        errors = self.errors.sum(axis=0)
        accepted = self.accepted.sum(axis=0)
        right = accepted - errors
        binomial = np.where(
            right > 0, special.betaincinv(errors + 1, right.clip(min=1), CONFIDENCE), 1
        )
        units = len(self.accepted)
        if not self.clustered or units < 2:
            return binomial
        residuals = self.errors - self.rates() * self.accepted
        standard_error = residuals.std(axis=0, ddof=1) * math.sqrt(units) / accepted.clip(min=1)
        students = self.rates() + special.stdtrit(units - 1, STUDENTS_LEVEL) * standard_error
        return np.maximum(binomial, students)  # which alone would be 0 where no error was seen


class Abstention:
    def __init__(self, val: HeldOutSample, calib: HeldOutSample, unknown_above: float) -> None:
        quantiles = np.quantile(val.error_log_odds.numpy(), COVERAGES[:-1], method="inverted_cdf")
        self.thresholds = np.array([*np.unique(quantiles).tolist(), math.inf])
        self.clustered = any(one.units < len(one.unit) for one in (val, calib))
        self.units = calib.units
        self.on_val, self.on_calib = (
            Counts.of(one, self.thresholds, unknown_above, clustered=self.clustered)
            for one in (val, calib)
        )

    def promised_threshold(self, risk: float) -> float:
        """The largest log-odds of error that is accepted. If none passes, it is minus infinity."""
        start = self._start(risk)
        passes = self.on_calib.upper_bounds()[start:] <= risk
        passed = int(np.logical_and.accumulate(passes).sum())
        return float(self.thresholds[start + passed - 1]) if passed else -math.inf

    def default_promise(self) -> tuple[float, float] | None:
        """A risk and its threshold, if any of the usual risks can be promised.

        `val` suggests the risk. If the first threshold then fails on `calib`, it is kept, with the
        risk that its own bound gives. That is one test still, so the promise holds as often.
        """
        likely = MARGIN * self.on_val.upper_bounds().min()
        risk = self._lowest_usual_risk(at_least=likely)
        if risk is None:
            return None
        start = self._start(risk)
        bound = self.on_calib.upper_bounds()[start]
        if bound <= risk:
            return risk, self.promised_threshold(risk)
        higher = self._lowest_usual_risk(at_least=bound)
        return None if higher is None else (higher, float(self.thresholds[start]))

    def estimated_threshold(self, risk: float) -> float:
        """Where nothing can be promised: the laxest that kept within the risk on both splits."""
        both = Counts(
            np.concatenate([self.on_val.accepted, self.on_calib.accepted]),
            np.concatenate([self.on_val.errors, self.on_calib.errors]),
            self.clustered,
        )
        within = self.thresholds[both.rates() <= risk]
        return float(within[-1]) if len(within) else -math.inf

    def _start(self, risk: float) -> int:
        """The threshold that is likeliest to pass on `calib`.

        Its error rate on `val` lies furthest below the risk, in units of its own uncertainty.
        """
        rates = self.on_val.rates()
        widths = (self.on_val.upper_bounds() - rates).clip(min=1e-12)
        return int(((risk - rates) / widths).argmax())

    def _lowest_usual_risk(self, at_least: float) -> float | None:
        for risk in USUAL_RISKS:
            if risk >= at_least and self.units >= fewest_units(risk, clustered=self.clustered):
                return risk
        return None


def fewest_units(risk: float, *, clustered: bool) -> int:
    """With fewer, the risk cannot be promised even if no prediction is wrong."""
    if risk == 1:
        return 0
    if clustered:
        return FEWEST_CLUSTERS
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - risk))

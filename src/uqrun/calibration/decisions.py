"""What is flagged as unknown, and what is accepted. Nothing that is flagged is accepted."""

import logging
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from uqrun.calibration.abstention import USUAL_RISKS, Abstention, fewest_units
from uqrun.calibration.outcomes import HeldOutSample
from uqrun.calibration.unknown import units_to_flag_anything, unknown_threshold
from uqrun.core.prediction import Prediction
from uqrun.errors import Refusal

log = logging.getLogger(__name__)

State = dict[str, Tensor]
DEFAULT_RISK = USUAL_RISKS[0]
MORE_HELD_OUT = "Raise dataset.held_out or add to your val split, half of which becomes calib"


@dataclass(frozen=True, kw_only=True)
class Rule:
    largest_log_odds: float = -math.inf  # of error, among the accepted
    promised: float | None = None  # the risk, unless the threshold is only an estimate
    unknown_score: str | None = None  # None if the run cannot tell
    unknown_above: float = math.inf
    notes: tuple[str, ...] = ()  # what its user must be told

    def apply(self, prediction: Prediction) -> None:
        prediction.accepted = prediction.error_log_odds <= self.largest_log_odds
        if self.unknown_score:
            prediction.unknown = prediction.scores[self.unknown_score] > self.unknown_above
            prediction.accepted &= ~prediction.unknown

    def least_confidence(self, classes: int) -> float | None:
        """The threshold as users know it, or None if nothing is accepted."""
        if self.largest_log_odds == -math.inf:
            return None
        share_of_error = float(torch.tensor(self.largest_log_odds, dtype=torch.float64).sigmoid())
        return 1 - share_of_error * (1 - 1 / classes)

    def in_words(self, classes: int) -> str:
        threshold = self.least_confidence(classes)
        if threshold is None:
            return "Nothing is accepted."
        words = f"Accepting what has a confidence of at least {threshold:.6g}"
        if self.unknown_above < math.inf:
            words += f", unless its {self.unknown_score} score is above {self.unknown_above:.4g}"
        if self.promised is None:
            return f"{words}. No risk is promised."
        return f"{words}. Nine times in ten, at most {100 * self.promised:g}% of that is wrong."


class Decisions:
    """Gives the rule for any risk and rate of false alarms. This one has no data for it."""

    def rule(self, risk: float | None, false_alarms: float, unknown_score: str) -> Rule:
        if risk is not None:
            raise Refusal(f"A risk of {risk:g} needs a val split, and the run has none.")
        return Rule(notes=("there is no val split to measure a risk on, so nothing is accepted",))

    def state(self) -> State:
        return {}


@dataclass(frozen=True)
class FromHeldOut(Decisions):
    val: HeldOutSample
    calib: HeldOutSample
    is_representative: bool  # whether new images can be taken to be like those of `calib`

    def rule(self, risk: float | None, false_alarms: float, unknown_score: str) -> Rule:
        unknown_above = unknown_threshold(self.calib, false_alarms)
        abstention = Abstention(self.val, self.calib, unknown_above)
        size = f"calib has {abstention.units:,} {self.calib.unit_name}"
        notes = []
        if false_alarms and unknown_above == math.inf:
            needed = units_to_flag_anything(false_alarms)
            notes.append(f"{size}, and nothing is flagged as unknown with fewer than {needed:,}")

        promised: float | None
        if risk is not None:
            require_enough(risk, abstention.units, self.calib.unit_name, abstention.clustered)
            promised = risk
            threshold = abstention.promised_threshold(risk)
            if threshold == -math.inf:
                notes.append(
                    f"{size}, which do not bear out a risk of {risk:g} at the threshold that val "
                    "chose, so nothing is accepted; that takes more images, a higher risk or a "
                    "better model"
                )
        elif default := abstention.default_promise():
            promised, threshold = default
            if promised != DEFAULT_RISK:
                notes.append(
                    f"{size}; val and calib do not bear out a risk of {DEFAULT_RISK:.0%}, "
                    f"so the promise is for {promised:.0%}"
                )
        else:
            promised = None
            threshold = abstention.estimated_threshold(DEFAULT_RISK)
            notes.append(
                f"{size}, on which no risk can be promised, "
                f"so the threshold is only an estimate for {DEFAULT_RISK:.0%}"
            )
        if not self.is_representative:
            promised = None
            notes.append(
                "val and calib are frames of one scene, so the guarantees for the risk, "
                "for false alarms and for conformal sets do not hold"
            )
        return Rule(
            largest_log_odds=threshold,
            promised=promised,
            unknown_score=unknown_score,
            unknown_above=unknown_above,
            notes=tuple(notes),
        )

    def state(self) -> State:
        state = {"decisions.is_representative": torch.tensor(self.is_representative)}
        for split, sample in (("val", self.val), ("calib", self.calib)):
            state |= {f"decisions.{split}.{name}": one for name, one in vars(sample).items()}
        return state


@dataclass(frozen=True)
class FromCurve(Decisions):
    """Release 0.1 kept only rising risks on `val`, each with its largest log-odds of error."""

    curve: Tensor

    def rule(self, risk: float | None, false_alarms: float, unknown_score: str) -> Rule:
        risks, log_odds = self.curve
        within = log_odds[risks <= (DEFAULT_RISK if risk is None else risk)]
        note = (
            "this run is of release 0.1, so its threshold is only an estimate and it flags nothing "
            "as unknown; uqrun weights=RUN_DIR gives it both"
        )
        return Rule(largest_log_odds=float(within[-1]) if len(within) else -math.inf, notes=(note,))

    def state(self) -> State:
        return {"abstention": self.curve}


def restored_decisions(fitted: State) -> Decisions:
    if "abstention" in fitted:
        return FromCurve(fitted["abstention"])
    if "decisions.is_representative" not in fitted:
        return Decisions()

    def sample(prefix: str) -> HeldOutSample:
        names = [name for name in fitted if name.startswith(prefix)]
        return HeldOutSample(**{name.removeprefix(prefix): fitted[name] for name in names})

    is_representative = bool(fitted["decisions.is_representative"])
    return FromHeldOut(sample("decisions.val."), sample("decisions.calib."), is_representative)


def require_enough(risk: float, units: int, unit_name: str, clustered: bool) -> None:
    needed = fewest_units(risk, clustered=clustered)
    if units < needed:
        raise Refusal(
            f"A risk of {risk:g} needs at least {needed:,} {unit_name} in calib, which has "
            f"{units:,}. {MORE_HELD_OUT}; or give no risk, for the lowest that can be promised."
        )

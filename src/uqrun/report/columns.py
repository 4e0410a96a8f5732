"""How each metric is titled, grouped, formatted and ranked. An unlisted one gets a plain column."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from uqrun.storage.files import flatten

Direction = Literal["higher", "lower"]

QUALITY = "Quality"
CALIBRATION = "Calibration"
UNCERTAINTY = "Uncertainty"
SELECTIVE = "Selective prediction"
DECISIONS = "Decisions"
CONFORMAL = "Conformal sets"
DETECTION = "OOD detection"
OTHER = "Other"
GROUPS = [QUALITY, CALIBRATION, UNCERTAINTY, SELECTIVE, DECISIONS, CONFORMAL, DETECTION, OTHER]
NOT_METRICS = {
    "count",
    "unknown_count",
    "images",
    "fingerprint",
    "groups",
    "notes",
    "per_class",
    "intervals",
}


@dataclass(frozen=True)
class Column:
    name: str
    title: str
    group: str
    better: Direction | None = None
    percent: bool = True
    digits: int = 2  # of a percentage

    @property
    def heading(self) -> str:
        return f"{self.title} (%)" if self.percent else self.title

    def scaled(self, value: float) -> float:
        return 100 * value if self.percent else value

    def show(self, value: float | None, *, signed: bool = False) -> str:
        if value is None:
            return "-"
        sign = "+" if signed else ""
        digits = self.digits if self.percent else 4
        return f"{self.scaled(value):{sign}.{digits}f}"


LISTED = [
    Column("accuracy", "Accuracy", QUALITY, "higher"),
    Column("mean_accuracy", "Mean accuracy", QUALITY, "higher"),
    Column("miou", "mIoU", QUALITY, "higher"),
    Column("nll", "NLL", QUALITY, "lower", percent=False),
    Column("brier", "Brier", QUALITY, "lower", percent=False),
    Column("ece", "ECE", CALIBRATION, "lower"),
    Column("adaptive_ece", "Adaptive ECE", CALIBRATION, "lower"),
    Column("mce", "MCE", CALIBRATION, "lower"),
    Column("smooth_ece", "Smooth ECE", CALIBRATION, "lower"),
    Column("pavpu", "PAvPU", CALIBRATION, "higher"),
    Column("entropy", "Entropy", UNCERTAINTY, percent=False),
    Column("mutual_information", "Mutual information", UNCERTAINTY, percent=False),
    Column("vacuity", "Vacuity", UNCERTAINTY, percent=False),
    Column("aurc", "AURC", SELECTIVE, "lower", digits=3),
    Column("augrc", "AUGRC", SELECTIVE, "lower", digits=3),
    Column("coverage_at_5_risk", "Coverage at 5% risk", SELECTIVE, "higher"),
    Column("risk_at_80_coverage", "Risk at 80% coverage", SELECTIVE, "lower"),
    Column("abstention.promised", "Promised risk", DECISIONS),
    Column("abstention.threshold", "Least confidence accepted", DECISIONS, digits=4),
    Column("abstention.coverage", "Accepted", DECISIONS, "higher"),
    Column("abstention.risk", "Errors among the accepted", DECISIONS),
    Column("flagged.known", "Known flagged as unknown", DECISIONS),
    Column("flagged.unknown", "Unknown flagged as unknown", DECISIONS, "higher"),
    Column("conformal.coverage", "Coverage", CONFORMAL),
    Column("conformal.set_size", "Set size", CONFORMAL, "lower", percent=False),
    Column("conformal.empty_share", "Empty sets", CONFORMAL),
    Column("conformal.worst_class_coverage", "Worst class's coverage", CONFORMAL, "higher"),
]
BY_NAME = {listed.name: listed for listed in LISTED}
# The columns of a comparison, of which each table shows those that it has.
HEADLINE = [
    "accuracy",
    "miou",
    "nll",
    "ece",
    "aurc",
    "conformal.coverage",
    "conformal.set_size",
    "detection.entropy.auroc",
    "detection.entropy.fpr95",
]


def column(name: str) -> Column:
    if name in BY_NAME:
        return BY_NAME[name]
    if name.startswith("detection."):
        score, _, metric = name.removeprefix("detection.").rpartition(".")
        words = score.replace(".per_image", ", by image").replace("_", " ")
        title = f"{metric.upper()}, {words}"
        return Column(name, title, DETECTION, "lower" if metric == "fpr95" else "higher")
    return Column(name, name, OTHER, percent=False)


def columns_for(names: Iterable[str]) -> list[Column]:
    """Each once: the listed ones in their order, and then the others as they came."""
    present = dict.fromkeys(names)
    listed = [name for name in BY_NAME if name in present]
    others = [name for name in present if name not in BY_NAME]
    return [column(name) for name in listed + others]


def metric_values(result: Mapping[str, Any]) -> dict[str, float]:
    """A set's defined metrics, by their dotted names."""
    metrics = {key: value for key, value in result.items() if key not in NOT_METRICS}
    return {name: value for name, value in flatten(metrics) if value is not None}

"""How each metric is titled, grouped, formatted and ranked. An unlisted one gets a plain column."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from uqrun.storage.files import flatten

Direction = Literal["higher", "lower"]

QUALITY = "Quality"
CALIBRATION = "Calibration"
UNCERTAINTY = "Uncertainty"
SELECTIVE = "Selective prediction"
DECISIONS = "Decisions"
CONFORMAL = "Conformal sets"
REGIONS = "Boundaries"
FAILURES = "Ranking the worst images"
DETECTION = "OOD detection"
OTHER = "Other"
GROUPS = [
    QUALITY,
    CALIBRATION,
    REGIONS,
    UNCERTAINTY,
    SELECTIVE,
    FAILURES,
    DECISIONS,
    CONFORMAL,
    DETECTION,
    OTHER,
]
NOT_METRICS = {
    "count",
    "unknown_count",
    "images",
    "fingerprint",
    "groups",
    "notes",
    "per_class",
    "never_predicted",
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

    def is_negligible(self, difference: float, other: float) -> bool:
        """`other` is the value that it is a difference from."""
        left_to_gain = 1 - other if self.better == "higher" else other
        return abs(difference) < max(LEAST_GAIN, LEAST_RELATIVE_GAIN * left_to_gain)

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
    Column("f1", "Mean F1", QUALITY, "higher"),
    Column("nll", "NLL", QUALITY, "lower", percent=False),
    Column("brier", "Brier", QUALITY, "lower", percent=False),
    Column("ece", "ECE", CALIBRATION, "lower"),
    Column("adaptive_ece", "Adaptive ECE", CALIBRATION, "lower"),
    Column("mce", "MCE", CALIBRATION, "lower"),
    Column("smooth_ece", "Smooth ECE", CALIBRATION, "lower"),
    Column("classwise_ece", "Classwise ECE", CALIBRATION, "lower"),
    Column("pavpu", "PAvPU", CALIBRATION, "higher"),
    Column("boundary.share", "Pixels on boundaries", REGIONS),
    Column("boundary.accuracy", "Accuracy on boundaries", REGIONS, "higher"),
    Column("interior.accuracy", "Accuracy away from them", REGIONS, "higher"),
    Column("boundary.ece", "ECE on boundaries", REGIONS, "lower"),
    Column("interior.ece", "ECE away from them", REGIONS, "lower"),
    Column("entropy", "Entropy", UNCERTAINTY, percent=False),
    Column("mutual_information", "Mutual information", UNCERTAINTY, percent=False),
    Column("vacuity", "Vacuity", UNCERTAINTY, percent=False),
    Column("aurc", "AURC", SELECTIVE, "lower", digits=3),
    Column("augrc", "AUGRC", SELECTIVE, "lower", digits=3),
    Column("error_auroc", "AUROC of errors", SELECTIVE, "higher"),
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
]
DECIDED = [
    "abstention.promised",
    "abstention.threshold",
    "abstention.coverage",
    "abstention.risk",
    "flagged.known",
    "flagged.unknown",
]
DETECTION_METRICS = ["auroc", "aupr", "fpr95"]
# By the names that users type. `recall` is the `accuracy` of metrics.json.
OF_A_CLASS = {
    "recall": Column("accuracy", "Recall", QUALITY, "higher"),
    "precision": Column("precision", "Precision", QUALITY, "higher"),
    "f1": Column("f1", "F1", QUALITY, "higher"),
    "iou": Column("iou", "IoU", QUALITY, "higher"),
    "auroc": Column("auroc", "AUROC", QUALITY, "higher"),
    "aupr": Column("aupr", "AUPR", QUALITY, "higher"),
    "ece": Column("ece", "ECE", CALIBRATION, "lower"),
    "coverage": Column("coverage", "Coverage", CONFORMAL),
}
# A difference is no finding unless it is this share of what is left to gain, and this large.
LEAST_RELATIVE_GAIN = 0.01
LEAST_GAIN = 0.0005


def column(name: str) -> Column:
    if name in BY_NAME:
        return BY_NAME[name]
    if name.startswith("detection."):
        score, _, metric = name.removeprefix("detection.").rpartition(".")
        words = score.replace(".per_image", ", by image").replace("_", " ")
        title = f"{metric.upper()}, {words}"
        return Column(name, title, DETECTION, "lower" if metric == "fpr95" else "higher")
    if name.startswith("failure_detection."):
        _, score, metric = name.split(".")
        words = score.replace("_dice", " Dice")
        if metric == "aurc":
            return Column(name, f"AURC, {words}", FAILURES, "lower")
        return Column(name, f"Spearman, {words}", FAILURES, "higher", percent=False)
    if name.startswith("per_class."):
        class_name, _, metric = name.removeprefix("per_class.").rpartition(".")
        of_any = next(one for one in OF_A_CLASS.values() if one.name == metric)
        return replace(of_any, name=name, title=class_name)
    return Column(name, name, OTHER, percent=False)


def scores_in(names: Iterable[str]) -> list[str]:
    """Those that any of these metrics detects unknowns by."""
    return list(
        dict.fromkeys(name.split(".")[1] for name in names if name.startswith("detection."))
    )


def class_values(result: Mapping[str, Any]) -> dict[str, float]:
    """A set's defined metrics of each class, by their dotted names."""
    return {
        f"per_class.{class_name}.{metric}": value
        for class_name, values in result["per_class"].items()
        for metric, value in values.items()
        if metric != "count" and value is not None
    }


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

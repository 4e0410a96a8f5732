"""How each metric is titled, grouped, formatted and ranked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Column:
    name: str
    title: str
    better: int = 0  # 1 if higher is better, -1 if lower is, 0 if neither
    percent: bool = True
    digits: int = 2  # of a percentage

    @property
    def heading(self) -> str:
        return f"{self.title} (%)" if self.percent else self.title

    def show(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return "-"
        return f"{100 * value:{sign}.{self.digits}f}" if self.percent else f"{value:{sign}.4f}"


GROUPS = {
    "Quality": [
        Column("accuracy", "Accuracy", 1),
        Column("mean_accuracy", "Mean accuracy", 1),
        Column("miou", "mIoU", 1),
        Column("nll", "NLL", -1, False),
        Column("brier", "Brier", -1, False),
    ],
    "Calibration": [
        Column("ece", "ECE", -1),
        Column("adaptive_ece", "Adaptive ECE", -1),
        Column("mce", "MCE", -1),
        Column("smooth_ece", "Smooth ECE", -1),
        Column("pavpu", "PAvPU", 1),
    ],
    "Uncertainty": [
        Column("entropy", "Entropy", 0, False),
        Column("mutual_information", "Mutual information", 0, False),
        Column("vacuity", "Vacuity", 0, False),
    ],
    "Selective prediction": [
        Column("aurc", "AURC", -1, digits=3),
        Column("augrc", "AUGRC", -1, digits=3),
        Column("coverage_at_5_risk", "Coverage at 5% risk", 1),
        Column("risk_at_80_coverage", "Risk at 80% coverage", -1),
    ],
    "Conformal sets": [
        Column("conformal.coverage", "Coverage"),
        Column("conformal.set_size", "Set size", -1, False),
        Column("conformal.empty_share", "Empty sets"),
        Column("conformal.worst_class_coverage", "Worst class's coverage", 1),
    ],
    "OOD detection": [
        Column(f"detection.{score}.{metric}", f"{metric.upper()}, {score.replace('_', ' ')}", better)
        for score in ("max_prob", "entropy", "mutual_information", "vacuity", "energy", "max_logit")
        for metric, better in (("auroc", 1), ("aupr", 1), ("fpr95", -1))
    ],
}
COLUMNS = {column.name: column for group in GROUPS.values() for column in group}


def headline(segmentation: bool) -> list[Column]:
    """The columns of a comparison table, of which each table shows those that it has."""
    names = ["accuracy", *["miou"] * segmentation, "nll", "ece", "aurc", "conformal.coverage", "conformal.set_size"]
    return [COLUMNS[name] for name in (*names, "detection.entropy.auroc", "detection.entropy.fpr95")]


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def figures_of(result: Mapping[str, Any]) -> dict[str, float]:
    """A set's defined metrics, by their dotted names."""
    flat = flatten({key: value for key, value in result.items() if key not in ("per_class", "intervals")})
    return {name: value for name, value in flat if name in COLUMNS and value is not None}

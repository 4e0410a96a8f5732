"""From a set's metrics to its entry in metrics.json."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqrun.evaluation.set_metrics import SetMetrics
from uqrun.metrics import FAMILIES
from uqrun.metrics.accuracy import Accuracy
from uqrun.metrics.class_probabilities import MOST_RANKED_CLASSES

OF_EACH_CLASS = ("accuracy", "iou", "precision", "f1", "auroc", "aupr", "ece")


@dataclass(frozen=True)
class Summary:
    results: dict[str, Any]
    undefined: dict[str, str]  # the reason for each null in them, by its dotted name


def summarise(metrics: SetMetrics) -> Summary:
    listed = {name: math.nan for family in FAMILIES for name in family.always_listed}
    values = {name: _or_none(value) for name, value in (listed | metrics.values).items()}
    undefined = {
        name: _why_undefined(name, metrics) for name, value in values.items() if value is None
    }
    per_class = _per_class(metrics)
    for class_name, class_values in per_class.items():
        for name, value in class_values.items():
            if value is None:
                reason = _why_undefined_for_class(name, class_values, len(per_class))
                undefined[f"per_class.{class_name}.{name}"] = reason
    intervals = _nested(_intervals(metrics))
    if of_classes := _intervals_by_class(metrics):
        intervals["per_class"] = of_classes
    results = {
        "count": metrics.known_count,
        "unknown_count": metrics.unknown_count,
        "images": metrics.info.images,
        "fingerprint": metrics.info.fingerprint,
        "groups": metrics.info.group_count or 0,
        "notes": _notes(metrics),
        **_nested(values),
        "per_class": per_class,
        "never_predicted": [
            name for name, one in per_class.items() if one["count"] and one["precision"] is None
        ],
        "intervals": intervals,
    }
    return Summary(results, undefined)


def _notes(metrics: SetMetrics) -> list[str]:
    """What a reader of the set's figures must be told."""
    notes = list(metrics.info.notes)
    if metrics.info.has_too_few_groups:
        notes.append(
            f"with only {metrics.info.group_count} group(s), its intervals are by image "
            "and too narrow"
        )
    if metrics.negatives_from:
        notes.append(f"it has only unknown labels, so its negatives are {metrics.negatives_from}'s")
    return notes


def _why_undefined(name: str, metrics: SetMetrics) -> str:
    for family in FAMILIES:
        has_what_it_needs = metrics.known_count or not family.needs_known_labels
        if name in family.why_undefined and has_what_it_needs:
            return family.why_undefined[name]
    if metrics.known_count:
        return "the set has too little of what it measures"
    unit = "pixel" if metrics.info.task.segmentation else "image"
    return f"the set has no {unit} with a known class"


def _why_undefined_for_class(name: str, values: dict[str, Any], classes: int) -> str:
    if name == "precision":
        return "the class is never predicted"
    if not values["count"]:
        return "the class does not occur"
    if classes > MOST_RANKED_CLASSES:
        return f"there are over {MOST_RANKED_CLASSES} classes"
    return "no other class occurs"


def _per_class(metrics: SetMetrics) -> dict[str, dict[str, Any]]:
    if not metrics.known_count:
        return {}
    counts = metrics.family(Accuracy).counts().labelled.sum(dim=0).tolist()
    undefined = np.full(len(counts), np.nan)
    arrays = dict.fromkeys(OF_EACH_CLASS, undefined) | metrics.class_values
    columns = {name: values.tolist() for name, values in arrays.items()}
    return {
        class_name: {"count": int(counts[label])}
        | {name: _or_none(values[label]) for name, values in columns.items()}
        for label, class_name in enumerate(metrics.info.task.classes)
    }


def _intervals(metrics: SetMetrics) -> dict[str, list[float]]:
    least = metrics.family(Accuracy).least_intervals() if metrics.known_count else {}
    intervals = {}
    for name in dict.fromkeys([*metrics.replicates, *least]):
        if interval := _interval(metrics.replicates.get(name), least.get(name)):
            intervals[name] = interval
    return intervals


def _intervals_by_class(metrics: SetMetrics) -> dict[str, dict[str, list[float]]]:
    if not metrics.class_replicates:
        return {}
    least = metrics.family(Accuracy).least_intervals_by_class()
    intervals: dict[str, dict[str, list[float]]] = {}
    for name, replicates in metrics.class_replicates.items():
        for label, class_name in enumerate(metrics.info.task.classes):
            bounds = least[name][label] if name in least else None
            if interval := _interval(replicates[label], bounds):
                intervals.setdefault(class_name, {})[name] = interval
    return intervals


def _interval(replicates: np.ndarray | None, least: Any) -> list[float]:
    """The replicates' middle 95%, widened to `least`. It is empty if neither is defined."""
    ends = [] if least is None else list(least)
    if replicates is not None and len(defined := replicates[np.isfinite(replicates)]):
        ends += np.percentile(defined, [2.5, 97.5]).tolist()
    ends = [float(end) for end in ends if math.isfinite(end)]
    return [min(ends), max(ends)] if ends else []


def _or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _nested(by_dotted_name: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in by_dotted_name.items():
        *parents, leaf = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return tree

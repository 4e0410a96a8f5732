"""From a set's metrics to its entry in metrics.json."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqrun.evaluation.set_metrics import SetMetrics
from uqrun.metrics import FAMILIES
from uqrun.metrics.accuracy import Accuracy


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
                undefined[f"per_class.{class_name}.{name}"] = "the class does not occur"
    results = {
        "count": metrics.known_count,
        "unknown_count": metrics.unknown_count,
        "images": metrics.info.images,
        "fingerprint": metrics.info.fingerprint,
        "groups": metrics.info.group_count or 0,
        "notes": _notes(metrics),
        **_nested(values),
        "per_class": per_class,
        "intervals": _nested(_intervals(metrics)),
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
    unit = "pixel" if metrics.info.task.segmentation else "image"
    return f"the set has no {unit} with a known class"


def _per_class(metrics: SetMetrics) -> dict[str, dict[str, float | None]]:
    if not metrics.known_count:
        return {}
    by_class = metrics.family(Accuracy).by_class(metrics.info.resampling(bootstrap=False))
    (counts,) = by_class.labelled.tolist()
    (recalls,) = by_class.recall.tolist()
    (ious,) = by_class.iou.tolist()
    return {
        name: {"count": int(count), "accuracy": _or_none(recall), "iou": _or_none(iou)}
        for name, count, recall, iou in zip(metrics.info.task.classes, counts, recalls, ious)
    }


def _intervals(metrics: SetMetrics) -> dict[str, list[float]]:
    intervals = {}
    for name, replicates in metrics.replicates.items():
        defined = replicates[np.isfinite(replicates)]
        if len(defined):
            intervals[name] = np.percentile(defined, [2.5, 97.5]).tolist()
    return intervals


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

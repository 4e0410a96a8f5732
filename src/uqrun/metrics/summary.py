"""From a set's sums to its entry in metrics.json. An interval is the same formulas on reweighted blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqrun.metrics import formulas
from uqrun.metrics.bins import BLOCKS, resampling_weights
from uqrun.metrics.tally import Sums

LABELLED = (
    *("accuracy", "mean_accuracy", "miou", "nll", "brier", "ece", "adaptive_ece", "mce", "smooth_ece"),
    *("aurc", "augrc", "coverage_at_5_risk", "risk_at_80_coverage", "pavpu"),
)
REASONS = {
    "coverage_at_5_risk": "the risk is above 5% at every coverage",
    "pavpu": "PAvPU is defined for segmentation only",
    "mutual_information": "a single pass of logits has no spread to measure",
}


@dataclass(frozen=True)
class Counted:
    """A set's sums, with what fixes its resamples."""

    sums: Sums
    images: int
    fingerprint: str

    @property
    def known(self) -> int:
        return int(self.sums["block.rows"][:, 0].sum())

    @property
    def unknown(self) -> int:
        return int(self.sums["block.rows"][:, 1].sum())

    def names(self, prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name in self.sums if name.startswith(prefix)]


@dataclass(frozen=True)
class _View:
    """The sums under each row of `weights` [replicates, blocks]. `fine` takes the fine, unweighted histograms."""

    counted: Counted
    weights: Tensor
    fine: bool

    @classmethod
    def of(cls, counted: Counted, resampled: bool) -> "_View":
        whole = torch.ones(1, BLOCKS, dtype=torch.float64)
        if not resampled:
            return cls(counted, whole, fine=True)
        return cls(counted, torch.cat([whole, resampling_weights(counted.images, counted.fingerprint)]), fine=False)

    def __getitem__(self, name: str) -> Tensor:
        return torch.tensordot(self.weights, self.counted.sums[f"block.{name}"], dims=1)

    def used_bins(self, name: str) -> Tensor:
        first, second = self._histogram(name).unbind(2)
        return (first + second).amax(0) > 0

    def histogram(self, name: str, bins: Tensor) -> Tensor:
        chosen = self._histogram(name)[:, bins]
        return chosen if self.fine else torch.tensordot(self.weights, chosen, dims=1)

    def _histogram(self, name: str) -> Tensor:
        return self.counted.sums[name][None] if self.fine else self.counted.sums[f"block.{name}"]


def _labelled(view: _View) -> dict[str, Tensor]:
    sums, known = view.counted.sums, view["rows"][:, 0]
    labelled = view["labelled"]
    hits, support = labelled[..., 0], labelled.sum(2)
    values = {
        "accuracy": hits.sum(1) / known,
        "mean_accuracy": (hits / support).nanmean(1),
        "miou": (hits / (support + view["predicted"] - hits)).nanmean(1),
    }
    values["nll"], values["brier"] = view["losses"].T / known
    even = view["reliability"]
    values |= formulas.binned_calibration(even.sum(2), view["reliability_confidence"] - even[..., 0])

    bins = view.used_bins("ranked")
    ranked, confidence = view.histogram("ranked", bins), view.histogram("ranked_confidence", bins)
    rows, gaps = ranked.sum(2), confidence - ranked[..., 0]
    values["adaptive_ece"] = formulas.adaptive_ece(rows, gaps, even.shape[1])
    effort = (8192, 20) if view.fine else (128, 6)
    values["smooth_ece"] = formulas.smooth_ece(rows, gaps, confidence[0] / rows[0], *effort)
    values |= formulas.selective(rows, ranked[..., 1])

    if "block.patches" in sums:
        values["pavpu"] = view["patches"][:, 1] / view["patches"][:, 0]
    if "block.sets" in sums:
        images, coverage, sizes, empty = view["sets"].T
        values["conformal.coverage"], values["conformal.set_size"] = coverage / images, sizes / known
        values["conformal.empty_share"] = empty / known
        values["conformal.worst_class_coverage"] = (view["covered"] / support).nan_to_num(1).amin(1)
    return values


def _values(counted: Counted, reference: Counted, resampled: bool) -> dict[str, Tensor]:
    view = _View.of(counted, resampled)
    values = _labelled(view) if counted.known else {}
    side = 0 if counted.known else 1  # a set that is all unknown has its mean scores taken over those rows
    for score in counted.names("block.mean."):
        if score in ("entropy", "mutual_information", "vacuity"):
            values[score] = view[f"mean.{score}"][:, side] / view["rows"][:, side]
    if counted.unknown:
        knowns = view if counted.known else _View.of(reference, resampled)
        for score in counted.names("score."):
            name = f"score.{score}"
            bins = view.used_bins(name) | knowns.used_bins(name)
            found = formulas.detection(knowns.histogram(name, bins)[..., 0], view.histogram(name, bins)[..., 1])
            values |= {f"detection.{score}.{metric}": value for metric, value in found.items()}
    return values


def scalars(counted: Counted, reference: Counted | None = None) -> dict[str, float]:
    """Each metric by its dotted name. A set with no known rows takes those of `reference` for detection."""
    return {name: float(value) for name, value in _values(counted, reference or counted, False).items()}


def replicates(counted: Counted, reference: Counted, values: dict[str, float]) -> dict[str, np.ndarray]:
    """Bootstrap replicates, moved by the difference that the coarse bins make to the whole set's value."""
    if counted.images < 2:
        return {}
    resampled = _values(counted, reference, True)
    if "coverage_at_5_risk" in resampled:
        resampled["coverage_at_5_risk"].nan_to_num_(0)
    return {
        name: (value[1:] - value[0] + values[name]).clamp(0, math.inf if _unbounded(name) else 1).numpy()
        for name, value in resampled.items()
        if math.isfinite(values[name])
    }


def _unbounded(name: str) -> bool:
    return name in ("nll", "brier", "entropy", "mutual_information", "conformal.set_size")


def entry(
    counted: Counted, values: dict[str, float], resampled: dict[str, np.ndarray], classes: Sequence[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The set's results, and the reason for each null in them."""
    result: dict[str, Any] = {"count": counted.known, "unknown_count": counted.unknown}
    result |= {"images": counted.images, "fingerprint": counted.fingerprint}
    intervals: dict[str, Any] = {}
    undefined = {}
    for name, value in (dict.fromkeys((*LABELLED, "entropy", "mutual_information"), math.nan) | values).items():
        _nest(result, name, _finite(value))
        if not math.isfinite(value):
            has_reason = name in REASONS and (counted.known or name not in LABELLED)
            undefined[name] = REASONS[name] if has_reason else "the set has no row with a known class"
    for name, draws in resampled.items():
        if len(draws := draws[np.isfinite(draws)]):
            _nest(intervals, name, np.percentile(draws, [2.5, 97.5]).tolist())
    labelled = counted.sums["block.labelled"].sum(0)
    hits, support = labelled[:, 0], labelled.sum(1)
    recalls, ious = hits / support, hits / (support + counted.sums["block.predicted"].sum(0) - hits)
    result["per_class"] = {
        name: {"count": int(count), "accuracy": _finite(recall), "iou": _finite(iou)}
        for name, count, recall, iou in zip(classes, support.tolist(), recalls.tolist(), ious.tolist())
        if counted.known
    }
    for name, figures in result["per_class"].items():
        nulls = (f"per_class.{name}.{key}" for key, value in figures.items() if value is None)
        undefined |= dict.fromkeys(nulls, "the class does not occur")
    return result | {"intervals": intervals}, undefined


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _nest(tree: dict[str, Any], name: str, value: object) -> None:
    *parents, leaf = name.split(".")
    for parent in parents:
        tree = tree.setdefault(parent, {})
    tree[leaf] = value

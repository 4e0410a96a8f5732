"""The curves that figures draw, and the one from which abstention thresholds are read."""

from typing import Any

import numpy as np
import torch

from uqrun.metrics.bins import upper_edge
from uqrun.metrics.formulas import with_origin
from uqrun.metrics.summary import Counted

POINTS = np.linspace(0, 1, 101)


def curves(counted: Counted, reference: Counted) -> dict[str, Any]:
    """Small lists for curves.json. Risk is given at coverages of 1% to 100%."""
    sums, found = counted.sums, dict[str, Any]()
    if counted.known:
        even = sums["block.reliability"].sum(0)
        rows = even.sum(1).clamp(min=1)
        found["reliability"] = {
            "share": even.sum(1) / counted.known,
            "confidence": sums["block.reliability_confidence"].sum(0) / rows,
            "accuracy": even[:, 0] / rows,
        }
        kept = POINTS[1:] * counted.known
        right, wrong = sums["ranked"].T
        found["risk"] = np.interp(kept, with_origin(right + wrong), with_origin(wrong)) / kept
        if "confusion" in sums:
            found["confusion"] = sums["confusion"] / sums["confusion"].sum(1, keepdim=True).clamp(min=1)
    if counted.unknown:
        known = (counted if counted.known else reference).sums["score.entropy"][:, 0]
        unknown = sums["score.entropy"][:, 1]
        (bins,) = (known + unknown).nonzero(as_tuple=True)
        shares = {"known": known[bins] / known.sum(), "unknown": unknown[bins] / unknown.sum()}
        false, true = (with_origin(share.flip(0)).numpy() for share in shares.values())
        found["roc"] = [np.interp(2 * POINTS, false + true, axis) for axis in (false, true)]
        entropy = upper_edge(bins).sigmoid()  # as a share of the largest possible
        found["entropy"] = {name: np.histogram(entropy, 20, (0, 1), weights=share)[0] for name, share in shares.items()}
    return _lists(found)


def _lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _lists(inner) for key, inner in value.items()}
    return np.asarray(value).round(6).tolist()


def abstention(counted: Counted) -> torch.Tensor:
    """[2, n]: rising risks, and for each the largest doubt at which the accepted rows stay within that risk."""
    (bins,) = torch.add(*counted.sums["ranked"].T).nonzero(as_tuple=True)
    ranked = counted.sums["ranked"][bins].cumsum(0)
    risk = ranked[:, 1] / ranked.sum(1)
    lowest_later = torch.cat([risk[1:], risk.new_full((1,), torch.inf)]).flip(0).cummin(0).values.flip(0)
    return torch.stack([risk, upper_edge(bins)])[:, risk < lowest_later]

"""Which epoch is kept, and when a training has stopped getting better."""

from typing import Literal

EpochSummary = dict[str, float]  # a line of history.jsonl
Criterion = Literal["nll", "accuracy", "miou", "last"]


def best_epoch(history: list[EpochSummary], criterion: Criterion) -> int:
    """From 0. Among equals, it is the one with the lowest NLL, and then the first."""
    if criterion == "last":
        return len(history) - 1
    sign = 1 if criterion == "nll" else -1
    ranks = [(sign * epoch[f"val_{criterion}"], epoch["val_nll"]) for epoch in history]
    return ranks.index(min(ranks))


def has_stalled(history: list[EpochSummary], criterion: Criterion, patience: int | None) -> bool:
    """Whether `patience` epochs have passed since the best. For `last`, that goes by the NLL."""
    if patience is None or not history:
        return False
    best = best_epoch(history, "nll" if criterion == "last" else criterion)
    return len(history) - 1 - best >= patience

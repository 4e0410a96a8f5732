"""The sink that keeps a line for each image, so that a person can find those to check."""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from uqrun.core.counting import add_at
from uqrun.core.prediction import Prediction
from uqrun.core.task import Task, is_known
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Sink
from uqrun.metrics.accuracy import ByClass
from uqrun.metrics.base import image_totals
from uqrun.runtime.device import Runtime

Columns = dict[str, Tensor]  # each has a first axis over images


class ByImage(Sink):
    """For masks, no score sees the labels, nor which pixels they ignore. Only `dice` does."""

    latest: Columns  # of the images that the last batch has finished
    columns: dict[str, np.ndarray]  # of all, in the set's order

    def __init__(self, task: Task, runtime: Runtime) -> None:
        self._task = task
        self._runtime = runtime
        self._sums: Columns = {}  # of an image that comes in pieces
        self._parts: list[tuple[int, Columns]] = []

    def update(self, batch: Batch, prediction: Prediction) -> None:
        if not self._task.segmentation:
            self._finish_images(batch, _of_labels(batch, prediction))
            return
        sums = _sums_over_pixels(batch, prediction)
        if batch.piece:
            earlier = {} if batch.piece.is_first else self._sums
            sums = {
                name: values.sum(dim=0, keepdim=True) + earlier.get(name, 0)
                for name, values in sums.items()
            }
            self._sums = earlier | sums
            sums = self._sums
        if batch.ends_an_image:
            self._finish_images(batch, _of_masks(sums, list(prediction.scores)))

    def _finish_images(self, batch: Batch, columns: Columns) -> None:
        self.latest = columns
        self._parts.append((batch.start, columns))

    def finish(self) -> None:
        own = []
        if self._parts:
            positions = [start + np.arange(len(one["prediction"])) for start, one in self._parts]
            joined = {
                name: torch.cat([columns[name] for _, columns in self._parts]).cpu().numpy()
                for name in self._parts[0][1]
            }
            own = [(np.concatenate(positions), joined)]
        of_ranks = self._runtime.gather_lists(own)
        order = np.concatenate([positions for positions, _ in of_ranks]).argsort()
        self.columns = {
            name: np.concatenate([columns[name] for _, columns in of_ranks])[order]
            for name in of_ranks[0][1]
        }


def _of_labels(batch: Batch, prediction: Prediction) -> Columns:
    columns = {
        "label": batch.labels,
        "prediction": prediction.labels,
        "confidence": prediction.confidence,
        **prediction.scores,
        "unknown": prediction.unknown,
        "accept": prediction.accepted,
    }
    return {name: values for name, values in columns.items() if values is not None}


def _sums_over_pixels(batch: Batch, prediction: Prediction) -> Columns:
    """Each [B], [B, C] or [B, pairs, C]."""
    classes = prediction.log_probs.shape[1]
    predicted = prediction.labels
    known = is_known(batch.labels)
    kept = batch.kept_pixels()
    image = torch.arange(len(predicted), device=predicted.device).view(-1, 1, 1)

    def by_class(labels: Tensor, weights: Tensor) -> Tensor:
        totals = weights.new_zeros(len(image), classes, dtype=torch.float64)
        add_at(totals, (image, labels), weights.double())
        return totals

    def where_kept(values: Tensor) -> Tensor:
        return values if kept is None else values * kept

    ones = where_kept(torch.ones_like(prediction.confidence))
    probs = prediction.log_probs.exp()
    maps = {
        "confidence": prediction.confidence,
        **prediction.scores,
        "unknown": prediction.unknown,
        "accept": prediction.accepted,
    }
    sums = {name: image_totals(where_kept(one)) for name, one in maps.items() if one is not None}
    sums |= {
        "_right": by_class(predicted, predicted == batch.labels),
        "_labelled": by_class(batch.labels.clamp(min=0), known),
        "_predicted_where_known": by_class(predicted, known),
        "_predicted": by_class(predicted, ones),
        "_soft_overlap": by_class(predicted, where_kept(prediction.confidence)),
        "_probs": (probs if kept is None else probs * kept.unsqueeze(1)).sum(dim=(2, 3)).double(),
    }

    votes = prediction.draws.votes
    if batch.row is not None:  # the draws are of the whole image, at the working size
        assert batch.piece
        votes = [vote[batch.row, None] for vote in votes] if batch.piece.is_first else []
    if votes:
        sizes = [by_class(vote, where_kept(torch.ones_like(vote))) for vote in votes]
        overlaps = [
            by_class(one, where_kept(one == other)) for one, other in combinations(votes, 2)
        ]
        sums["_pair_overlaps"] = torch.stack(overlaps, dim=1)
        sums["_pair_sizes"] = torch.stack([a + b for a, b in combinations(sizes, 2)], dim=1)
    return sums


def _of_masks(sums: Columns, scores: list[str]) -> Columns:
    predicted = sums["_predicted"]
    pixels = predicted.sum(dim=1)
    counts = ByClass(sums["_right"], sums["_labelled"], sums["_predicted_where_known"])
    soft_dice = 2 * sums["_soft_overlap"] / (sums["_probs"] + predicted)
    columns = {
        "dice": counts.dice.nanmean(dim=1),
        "prediction": predicted.argmax(dim=1),
        "soft_dice": torch.where(predicted > 0, soft_dice, torch.nan).nanmean(dim=1),
    }
    if "_pair_sizes" in sums:
        by_pair = (2 * sums["_pair_overlaps"] / sums["_pair_sizes"]).nanmean(dim=2)
        columns["pairwise_dice"] = by_pair.mean(dim=1)
    columns |= {name: sums[name] / pixels for name in ("confidence", *scores)}
    shares = {"unknown": "unknown_share", "accept": "accepted_share"}
    return columns | {title: sums[name] / pixels for name, title in shares.items() if name in sums}

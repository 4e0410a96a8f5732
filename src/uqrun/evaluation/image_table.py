"""From the line that was kept for each image to images/SET.csv, and to `failure_detection`."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from uqrun.core.task import OOD, UNCLASSED
from uqrun.data.image_set import ImageSet
from uqrun.metrics.base import SetInfo
from uqrun.metrics.failure_detection import failure_detection
from uqrun.metrics.resampling import assign_blocks

Columns = dict[str, np.ndarray]
SIGNS = {"soft_dice": -1, "pairwise_dice": -1, "entropy": 1}  # that make each an uncertainty


def lines_of(images: ImageSet, columns: Columns) -> Iterator[Sequence[object]]:
    """The header, and then the images in their order."""
    names = dict(enumerate(images.task.classes)) | {OOD: "unknown", UNCLASSED: "known"}
    cells: dict[str, list] = {"image": images.names.tolist(), "group": images.groups.tolist()}
    for title, values in columns.items():
        if title in ("label", "prediction"):
            cells[title] = [names.get(label, "") for label in values.tolist()]
        elif title == "accept":
            cells["decision"] = np.where(values, "accept", "abstain").tolist()
        elif title == "unknown":
            cells[title] = np.where(values, "true", "false").tolist()
        else:
            cells[title] = [_rounded(value) for value in values.tolist()]
    yield list(cells)
    yield from zip(*cells.values())


def ranking_of_failures(columns: Columns, info: SetInfo) -> dict[str, Tensor]:
    """By dotted names, each for the whole set and then for its resamples. Only masks have them."""
    labelled = np.isfinite(columns.get("dice", []))
    if labelled.sum() < 2:
        return {}
    blocks = assign_blocks(info.units)[labelled.tolist()]
    weights = info.resampling(bootstrap=True).weights[:, blocks]
    risk = 1 - columns["dice"][labelled]
    return {
        f"failure_detection.{score}.{metric}": values
        for score, sign in SIGNS.items()
        if score in columns
        for metric, values in failure_detection(
            sign * columns[score][labelled], risk, weights
        ).items()
    }


def _rounded(value: float) -> float | None:
    return float(f"{value:.7g}") if value == value else None

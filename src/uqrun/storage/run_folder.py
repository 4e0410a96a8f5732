"""The files of a run's folder."""

import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uqrun.errors import Refusal
from uqrun.storage import migrations
from uqrun.storage.files import file_digest, read_json

log = logging.getLogger(__name__)

SCHEMA_VERSION = 2

STATUS = "status.json"
LOG = "run.log"
METRICS = "metrics.json"
HISTORY = "history.jsonl"
WEIGHTS = "weights.safetensors"
FITTED = "fitted.safetensors"
RESAMPLES = "resamples.npz"
CURVES = "curves.json"
EXAMPLES = "examples.npz"
SHOWN_SCORE = "score."  # how the name begins, in that file, of a score that pictures show
FIGURES = "figures"
IMAGES = "images"
PREDICTIONS = "predictions"
TENSORBOARD = "tensorboard"
SPLITS = "splits.npz"
SPLITS_TABLE = "splits.csv"
HYDRA = ".hydra"
EARLIER = ".earlier"
PENDING = ".pending"
RESULTS = (
    METRICS,
    HISTORY,
    WEIGHTS,
    FITTED,
    SPLITS,
    SPLITS_TABLE,
    RESAMPLES,
    CURVES,
    EXAMPLES,
    FIGURES,
    IMAGES,
    PREDICTIONS,
    TENSORBOARD,
)
ALL_FILES = (*RESULTS, STATUS, LOG, HYDRA)
CHECKED = (WEIGHTS, FITTED, SPLITS)  # metrics.json has their digests
REQUIRED_KEYS = {
    "config",
    "choices",
    "task",
    "results",
    "roles",
    "origin",
    "files",
    "checkpoints",
    "conventions",
    "environment",
}


def read_metrics(folder: Path) -> dict[str, Any]:
    """A finished run's metrics.json, in today's schema whichever it was written in."""
    path = folder / METRICS
    if not path.is_file():
        raise Refusal(f"{folder} is not the folder of a finished run: it has no {METRICS}.")
    try:
        metrics = read_json(path)
        version = metrics["schema_version"]
        if version > SCHEMA_VERSION:
            raise Refusal(f"{path} has schema version {version}, which needs a later uqrun.")
        metrics = migrations.upgrade(metrics)
        if lacking := REQUIRED_KEYS - metrics.keys():
            raise KeyError(min(lacking))
        if "test" not in metrics["results"]:
            raise KeyError("test")
        return metrics
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Refusal(f"{path} is damaged, or was not written by uqrun ({error!r}).") from error


def verified(folder: Path, name: str, metrics: dict[str, Any]) -> Path:
    """The path of a file that later results depend on, once it is known to be as it was written."""
    path = folder / name
    if not path.is_file():
        raise Refusal(f"{folder} is incomplete: it has no {name}. Copy the whole folder.")
    if name in metrics["files"] and file_digest(path) != metrics["files"][name]:
        raise Refusal(f"{path} is damaged: it is not the file that the run wrote. Copy it again.")
    return path


def set_aside(folder: Path, launch: str, names: Iterable[str]) -> None:
    """Clear the way for new files. Those of the same names go to a hidden subfolder."""
    present = [name for name in names if os.path.lexists(folder / name)]
    if not present:
        return
    earlier = folder / EARLIER / launch
    while earlier.exists():  # a requeued job keeps its launch
        earlier = earlier.with_name(f"{earlier.name}+")
    for name in present:
        (earlier / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, earlier / name)
    log.info("Moved the files that were in the way to %s", earlier)

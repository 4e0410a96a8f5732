"""The files of a run's folder."""

import logging
import shutil
from pathlib import Path
from typing import Any

from uqrun.errors import Refusal
from uqrun.storage import migrations
from uqrun.storage.files import read_json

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
FIGURES = "figures"
PREDICTIONS = "predictions"
TENSORBOARD = "tensorboard"
RESULTS = (
    METRICS,
    HISTORY,
    WEIGHTS,
    FITTED,
    RESAMPLES,
    CURVES,
    EXAMPLES,
    FIGURES,
    PREDICTIONS,
    TENSORBOARD,
)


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
        if "test" not in metrics["results"]:
            raise KeyError("test")
        return migrations.upgrade(metrics)
    except (ValueError, KeyError, TypeError) as error:
        raise Refusal(f"{path} is damaged, or was not written by uqrun ({error!r}).") from error


def set_aside(folder: Path, launch: str) -> None:
    """Clear the way for a new run. What an earlier one left goes to a hidden subfolder."""
    present = [name for name in RESULTS if (folder / name).exists()]
    if not present:
        return
    earlier = folder / ".earlier" / launch
    while earlier.exists():  # a requeued job keeps its launch
        earlier = earlier.with_name(f"{earlier.name}+")
    earlier.mkdir(parents=True)
    for name in present:
        shutil.move(folder / name, earlier / name)
    log.info("Moved an earlier run's files to %s", earlier)

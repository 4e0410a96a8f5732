"""The files of a run, and the writing of those that change while it goes."""

import json
import logging
import os
import shutil
from pathlib import Path
from typing import Any

from uqrun.errors import Refusal
from uqrun.files import read_json, write_json

log = logging.getLogger(__name__)

SCHEMA_VERSION = 1
METRICS, STATUS, HISTORY, LOG = "metrics.json", "status.json", "history.jsonl", "run.log"
WEIGHTS, FITTED = "weights.safetensors", "fitted.safetensors"
RESAMPLES, CURVES, EXAMPLES = "resamples.npz", "curves.json", "examples.npz"
FIGURES, PREDICTIONS, TENSORBOARD = "figures", "predictions", "tensorboard"
RESULTS = (METRICS, HISTORY, WEIGHTS, FITTED, RESAMPLES, CURVES, EXAMPLES, FIGURES, PREDICTIONS, TENSORBOARD)


def read_metrics(folder: Path) -> dict[str, Any]:
    path = folder / METRICS
    if not path.is_file():
        raise Refusal(f"{folder} is not the folder of a finished run: it has no {METRICS}.")
    try:
        metrics = read_json(path)
        version, _ = metrics["schema_version"], metrics["results"]["test"]
    except (ValueError, KeyError, TypeError) as error:
        raise Refusal(f"{path} is damaged, or was not written by uqrun ({error!r}).") from error
    if version != SCHEMA_VERSION:
        raise Refusal(f"{path} has schema version {version}, which needs a later uqrun.")
    return metrics


def set_aside(folder: Path, launch: str) -> None:
    """Clear the way for a new run. What an earlier one left goes to a hidden subfolder, so that nothing is lost."""
    if present := [name for name in RESULTS if (folder / name).exists()]:
        earlier = folder / ".earlier" / launch
        while earlier.exists():  # a requeued job keeps its launch
            earlier = earlier.with_name(f"{earlier.name}+")
        earlier.mkdir(parents=True)
        for name in present:
            shutil.move(folder / name, earlier / name)
        log.info("Moved an earlier run's files to %s", earlier)


def write_status(folder: Path, state: str, cause: str | None, launch: str, overrides: list[str]) -> None:
    write_json(folder / STATUS, {"state": state, "cause": cause, "launch": launch, "overrides": overrides})


class History:
    """history.jsonl, and TensorBoard's copy of it. It starts the folder's results; other ranks have no folder."""

    def __init__(self, folder: Path | None, launch: str, tensorboard: bool) -> None:
        self.path, self.writer = folder / HISTORY if folder else Path(os.devnull), None
        self.members: dict[str, int] = {}
        if folder:
            set_aside(folder, launch)
            self.path.touch()
        if folder and tensorboard:
            from tensorboard.summary import Writer

            self.writer = Writer(str(folder / TENSORBOARD))

    def add(self, line: dict[str, Any]) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        member = self.members.setdefault(line["checkpoint"], len(self.members))
        values = {name: value for name, value in line.items() if name not in ("checkpoint", "epoch")}
        self.plot(f"network_{member}", values, line["epoch"])

    def plot(self, prefix: str, values: dict[str, Any], step: int = 0) -> None:
        if self.writer:
            for name, value in values.items():
                if isinstance(value, dict):
                    self.plot(f"{prefix}/{name}", value, step)
                elif isinstance(value, int | float):
                    self.writer.add_scalar(f"{prefix}/{name}", value, step)
            self.writer.flush()

    def close(self) -> None:
        if self.writer:
            self.writer.close()

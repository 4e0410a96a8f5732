"""Finding run folders, and reading them."""

import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqrun.core.roles import Role
from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.report.columns import flatten
from uqrun.storage import run_folder
from uqrun.storage.files import read_json

Arrays = dict[str, np.ndarray]

# Settings that tell nothing about a result that its test set and its seed do not.
INCIDENTAL = {
    "seed",
    "experiment",
    "num_estimators",
    "shifts",
    "severities",
    "data_dir",
    "cache_dir",
    "output_dir",
    "save_predictions",
    "figures",
    "tensorboard",
    "retrain",
    "prepare",
    "max_requeues",
    "trainer",
    "trainer.save_minutes",
    "trainer.device",
    "trainer.distributed",
    "trainer.eval_batch_size",
    "trainer.compile",
    "dataset.root",
    "dataset.url",
    "dataset.ood_url",
    "dataset.ood",
    "dataset.test_sets",
    "dataset.check_counts",
}


class Costs(NamedTuple):
    train_s: float
    test_s: float
    parameters: float


@dataclass(eq=False)
class Run:
    """People copy metrics.json alone off a cluster, so every other file may be absent."""

    folder: Path
    metrics: dict[str, Any]

    @property
    def seed(self) -> int:
        return self.metrics["config"]["seed"]

    @property
    def method(self) -> str:
        return self.metrics["choices"]["method"]

    @property
    def task(self) -> Task:
        return Task.from_json(self.metrics["task"])

    @property
    def results(self) -> dict[str, Any]:
        return self.metrics["results"]

    def role(self, test_set: str) -> Role:
        return Role(**self.metrics["roles"][test_set])

    @property
    def checkpoint_keys(self) -> set[str]:
        return {checkpoint["key"] for checkpoint in self.metrics["checkpoints"]}

    @cached_property
    def settings(self) -> dict[str, str]:
        """Each group's option under the group's name, and each setting under its dotted one."""
        flat = self.metrics["choices"] | dict(flatten(self.metrics["config"]))
        flat["method.num_estimators"] = self.metrics["estimators"]
        if flat["conformal._target_"] is None:
            flat.pop("conformal.alpha", None)
        return {key: _as_text(value) for key, value in flat.items() if key not in INCIDENTAL}

    @property
    def costs(self) -> Costs:
        return Costs(
            train_s=sum(checkpoint["train_s"] for checkpoint in self.metrics["checkpoints"]),
            test_s=self.metrics["timings"]["test_s"],
            parameters=self.metrics["parameters"],
        )

    @cached_property
    def resamples(self) -> Arrays:
        return self._arrays(run_folder.RESAMPLES)

    @cached_property
    def curves(self) -> dict[str, Any]:
        path = self.folder / run_folder.CURVES
        return read_json(path) if path.exists() else {}

    @cached_property
    def examples(self) -> dict[str, Arrays]:
        """The example images of each set."""
        by_set: dict[str, Arrays] = {}
        for key, values in self._arrays(run_folder.EXAMPLES).items():
            test_set, _, name = key.rpartition("/")
            by_set.setdefault(test_set, {})[name] = values
        return by_set

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """The epochs of the run's own network, which is the first in the file."""
        path = self.folder / run_folder.HISTORY
        if not path.exists():
            return []
        epochs = [json.loads(line) for line in path.read_bytes().splitlines()]
        return [epoch for epoch in epochs if epoch["checkpoint"] == epochs[0]["checkpoint"]]

    def _arrays(self, name: str) -> Arrays:
        path = self.folder / name
        if not path.exists():
            return {}
        try:
            with np.load(path) as arrays:
                return dict(arrays)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise Refusal(
                f"{path} is damaged ({error}). Copy it again, or delete it to go without it."
            ) from error


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Uncounted:
    """A run that a report lists but leaves out of its tables."""

    folder: Path
    reason: str

    @classmethod
    def from_status(cls, folder: Path, status: dict[str, Any]) -> "Uncounted":
        """For a run that has no metrics."""
        implied = {
            "running": "still running, or killed outright",
            "finished": "it only prepared the data",
        }
        state = status["state"]
        return cls(folder, f"{state}: {status['cause'] or implied[state]}")

    def __str__(self) -> str:
        return f"{self.folder}: {self.reason}"


def find_runs(paths: Iterable[Path]) -> tuple[list[Run], list[Uncounted]]:
    """The finished runs under the paths, oldest first, and all the others."""
    folders: dict[Path, Path] = {}  # as they were given, by their real paths
    for path in paths:
        for folder in _run_folders(path):
            folders.setdefault(folder.resolve(), folder)
    runs = []
    uncounted = []
    for folder in folders.values():
        try:
            if (folder / run_folder.METRICS).exists():
                runs.append(Run(folder, run_folder.read_metrics(folder)))
            else:
                status = read_json(folder / run_folder.STATUS)
                uncounted.append(Uncounted.from_status(folder, status))
        except (Refusal, ValueError, KeyError, TypeError) as error:
            uncounted.append(Uncounted(folder, f"unreadable: {error}"))
    runs.sort(key=lambda run: run.metrics["finished_at"])
    return runs, uncounted


def _run_folders(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise Refusal(f"There is no folder {path}.")
    for parent, subfolders, files in os.walk(path if path.is_dir() else path.parent):
        visible = (name for name in subfolders if not name.startswith("."))
        subfolders[:] = sorted(name for name in visible if name != run_folder.PREDICTIONS)
        if run_folder.METRICS in files or run_folder.STATUS in files:
            yield Path(parent)

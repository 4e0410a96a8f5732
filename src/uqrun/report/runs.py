"""Finding run folders, and reading them."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqrun.core.roles import Role
from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.storage import run_folder
from uqrun.storage.files import DAMAGE, digest, file_digest, flatten, read_arrays, read_json

log = logging.getLogger(__name__)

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
    "trackers",
    "model.description",
    "retrain",
    "prepare",
    "trust_code",
    "max_requeues",
    "trainer",
    "trainer.save_minutes",
    "trainer.device",
    "trainer.distributed",
    "trainer.eval_batch_size",
    "trainer.compile",
    "dataset.root",
    "dataset.file",
    "dataset.classes",
    "dataset.group",
    "dataset.score_at",
    "dataset.skip_bad",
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


@dataclass(frozen=True)
class Origin:
    """What made a run's network. Release 0.1 recorded none of it, and a bare file tells none."""

    data: str | None = None
    images: int | None = None
    training_code: str | None = None
    scoring_code: str | None = None

    @property
    def code(self) -> str | None:
        return digest(self.training_code, self.scoring_code) if self.training_code else None


@dataclass(eq=False)
class Run:
    """People copy metrics.json alone off a cluster, so every other file may be absent."""

    folder: Path
    metrics: dict[str, Any]
    _replicates: dict[str, Arrays] = field(default_factory=dict)
    _intervals: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        return self.metrics["config"]["seed"]

    @property
    def method(self) -> str:
        return self.metrics["choices"]["method"]

    @cached_property
    def task(self) -> Task:
        return Task.from_json(self.metrics["task"])

    @property
    def results(self) -> dict[str, Any]:
        return self.metrics["results"]

    def role(self, test_set: str) -> Role:
        return Role(**self.metrics["roles"][test_set])

    @cached_property
    def origin(self) -> Origin:
        return Origin(**self.metrics["origin"])

    @property
    def has_bare_weights(self) -> bool:
        """Whether it scored weights of which it is not known how they were trained."""
        return self.metrics["config"]["weights"] is not None and self.origin.data is None

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(checkpoint["key"] for checkpoint in self.metrics["checkpoints"])

    @cached_property
    def networks(self) -> frozenset[str]:
        """The digests of its networks' weights. Release 0.1 recorded only their keys."""
        checkpoints = self.metrics["checkpoints"]
        digests = [checkpoint.get("weights", checkpoint["key"]) for checkpoint in checkpoints]
        own_weights = self.folder / run_folder.WEIGHTS
        if "weights" not in checkpoints[0] and own_weights.exists():
            digests[0] = file_digest(own_weights)
        return frozenset(digests)

    @property
    def dataset_root(self) -> str | None:
        dataset = self.metrics["config"]["dataset"]
        return dataset.get("root") or dataset.get("file")

    @cached_property
    def data_settings(self) -> tuple[str | None, ...]:
        """Those that say which images a run trained on."""
        names = (
            "_target_",
            "images",
            "held_out",
            "test_share",
            "split_seed",
            "ood_classes",
            "ignore",
        )
        return self.dataset_root, *(self.settings.get(f"dataset.{name}") for name in names)

    @cached_property
    def settings(self) -> dict[str, str]:
        """Each group's option under the group's name, and each setting under its dotted one."""
        flat = self.metrics["choices"] | dict(flatten(self.metrics["config"]))
        flat["method.num_estimators"] = self.metrics["estimators"]
        if flat["conformal._target_"] is None:
            flat.pop("conformal.alpha", None)
            flat.pop("conformal.per_class", None)
        flat["dataset.size"] = list(self.task.size)
        if not self.has_bare_weights:  # the network is known by its own settings
            flat["weights"] = None
        return {
            key: _as_text(value)
            for key, value in flat.items()
            if key not in INCIDENTAL and not key.startswith(("tests", "extra_metrics"))
        }

    @property
    def costs(self) -> Costs:
        return Costs(
            train_s=sum(checkpoint["train_s"] for checkpoint in self.metrics["checkpoints"]),
            test_s=self.metrics["timings"]["test_s"],
            parameters=self.metrics["parameters"],
        )

    @cached_property
    def resamples(self) -> Arrays:
        return self._read(run_folder.RESAMPLES, read_arrays) or {}

    def replicates(self, test_set: str) -> Arrays:
        """Each metric's, by its dotted name. Those of the classes are among them."""
        if test_set not in self._replicates:
            table = self.resamples.get(test_set, np.zeros(0))
            found = {name: table[name] for name in table.dtype.names or ()}
            for key, by_class in self.resamples.items():
                if key.startswith(f"{test_set}/per_class."):
                    metric = key.rpartition(".")[2]
                    names = (f"per_class.{name}.{metric}" for name in self.task.classes)
                    found |= dict(zip(names, by_class))
            self._replicates[test_set] = found
        return self._replicates[test_set]

    def intervals(self, test_set: str) -> dict[str, Any]:
        if test_set not in self._intervals:
            self._intervals[test_set] = dict(flatten(self.results[test_set]["intervals"]))
        return self._intervals[test_set]

    @cached_property
    def curves(self) -> dict[str, Any]:
        return self._read(run_folder.CURVES, read_json) or {}

    @cached_property
    def examples(self) -> dict[str, Arrays]:
        """The example images of each set."""
        by_set: dict[str, Arrays] = {}
        arrays = self._read(run_folder.EXAMPLES, read_arrays) or {}
        for key, values in arrays.items():
            test_set, _, name = key.rpartition("/")
            if test_set in self.results:
                by_set.setdefault(test_set, {})[name] = values
        return by_set

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """The epochs of the run's own network, which is the first in the file."""
        epochs = self._read(run_folder.HISTORY, _read_json_lines) or []
        return [epoch for epoch in epochs if epoch["checkpoint"] == epochs[0]["checkpoint"]]

    def _read[T](self, name: str, read: Callable[[Path], T]) -> T | None:
        """A file that is absent or damaged costs only what is drawn from it."""
        path = self.folder / name
        if not path.exists():
            return None
        try:
            return read(path)
        except DAMAGE as error:
            log.warning("%s is damaged (%s), so the report goes without it", path, error)
            return None


def _read_json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Uncounted:
    """A run that a report lists but leaves out of its tables."""

    folder: Path
    reason: str

    @classmethod
    def from_status(cls, folder: Path, status: dict[str, Any]) -> Uncounted:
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

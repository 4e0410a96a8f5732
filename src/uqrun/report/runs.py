"""Finding run folders, and reading them."""

import json
import os
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from uqrun import run_folder
from uqrun.errors import Refusal
from uqrun.files import read_json
from uqrun.report.columns import flatten

# Settings that tell nothing about a result that its test set and its seed do not.
INCIDENTAL = {
    *("seed", "num_estimators", "shifts", "severities", "data_dir", "cache_dir", "output_dir", "save_predictions"),
    *("figures", "tensorboard", "retrain", "prepare", "max_requeues", "trainer", "trainer.save_minutes"),
    *("trainer.device", "trainer.distributed", "trainer.eval_batch_size", "trainer.compile", "experiment"),
    *("dataset.root", "dataset.url", "dataset.ood_url", "dataset.ood", "dataset.test_sets", "dataset.check_counts"),
}


@dataclass(eq=False)
class Run:
    folder: Path
    metrics: dict[str, Any]

    @property
    def seed(self) -> int:
        return self.metrics["config"]["seed"]

    @property
    def method(self) -> str:
        return self.metrics["choices"]["method"]

    @property
    def task(self) -> dict[str, Any]:
        return self.metrics["task"]

    @cached_property
    def settings(self) -> dict[str, str]:
        """Each group's option under the group's name, and each setting under its dotted one."""
        flat = self.metrics["choices"] | dict(flatten(self.metrics["config"]))
        flat["method.num_estimators"] = self.metrics["estimators"]
        if flat["conformal._target_"] is None:
            flat.pop("conformal.alpha", None)
        kept = {key: value for key, value in flat.items() if key not in INCIDENTAL}
        return {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in kept.items()
        }

    @property
    def costs(self) -> tuple[float, float, float]:
        """Seconds of training, seconds to score `test`, and stored parameters."""
        trained = sum(checkpoint["train_s"] for checkpoint in self.metrics["checkpoints"])
        return trained, self.metrics["timings"]["test_s"], self.metrics["parameters"]

    @cached_property
    def resamples(self) -> dict[str, np.ndarray]:
        return self._arrays(run_folder.RESAMPLES)

    @cached_property
    def curves(self) -> dict[str, Any]:
        return read_json(path) if (path := self.folder / run_folder.CURVES).exists() else {}

    @cached_property
    def examples(self) -> dict[str, dict[str, np.ndarray]]:
        """The example images of each set."""
        sets: dict[str, dict[str, np.ndarray]] = {}
        for key, values in self._arrays(run_folder.EXAMPLES).items():
            name, _, field = key.rpartition("/")
            sets.setdefault(name, {})[field] = values
        return sets

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """The epochs of the run's own network."""
        path = self.folder / run_folder.HISTORY
        lines = [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        return [line for line in lines if line["checkpoint"] == lines[0]["checkpoint"]]

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        """People copy metrics.json alone off a cluster, so every other file may be absent."""
        if not (path := self.folder / name).exists():
            return {}
        try:
            with np.load(path) as arrays:
                return dict(arrays)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise Refusal(f"{path} is damaged ({error}). Copy it again, or delete it to go without it.") from error


def shift_of(name: str) -> tuple[str, int] | None:
    """`noise_3` is noise at severity 3."""
    return (match[1], int(match[2])) if (match := re.fullmatch(r"([a-z]+)_([1-5])", name)) else None


def find(paths: Iterable[Path]) -> tuple[list[Run], list[tuple[Path, str]]]:
    """The finished runs under the paths, oldest first, and every other run with what became of it."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise Refusal(f"There is no folder {path}.")
        for parent, children, names in os.walk(path if path.is_dir() else path.parent):
            children[:] = sorted(name for name in children if name[0] != "." and name != run_folder.PREDICTIONS)
            if run_folder.METRICS in names or run_folder.STATUS in names:
                folders.setdefault(Path(parent).resolve(), Path(parent))
    runs, others = [], []
    for folder in folders.values():
        try:
            if (folder / run_folder.METRICS).exists():
                runs.append(Run(folder, run_folder.read_metrics(folder)))
            else:
                others.append((folder, fate(read_json(folder / run_folder.STATUS))))
        except (Refusal, ValueError, KeyError, TypeError) as error:
            others.append((folder, f"unreadable: {error}"))
    return sorted(runs, key=lambda run: run.metrics["finished_at"]), others


def fate(status: dict[str, Any]) -> str:
    """Of a run that has no metrics."""
    unexplained = {"running": "still running, or killed outright", "finished": "it only prepared the data"}
    return f"{status['state']}: {status['cause'] or unexplained[status['state']]}"

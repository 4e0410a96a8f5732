"""Each test set's results, kept until the run ends, so that one which is stopped can go on."""

import json
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import uqrun
from uqrun.config.plan import Plan
from uqrun.config.recipe import module_of_target
from uqrun.storage.files import DAMAGE, digest, file_digest, read_arrays, staged, write_arrays
from uqrun.training.trainer import Trainer
from uqrun.training.user_code import code_digests

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

SECONDS_WORTH_SAVING = 1.0
IN_ARRAYS = ("resamples", "examples", "columns", "negatives")  # the other fields are JSON


@dataclass(kw_only=True)
class SetResults:
    seconds: float
    sections: dict[str, Any] = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)
    resamples: Arrays = field(default_factory=dict)
    examples: Arrays = field(default_factory=dict)
    columns: Arrays = field(default_factory=dict)
    negatives: Arrays = field(default_factory=dict)  # for sets that have only unknown labels
    shards: list[str] = field(default_factory=list)  # the names of its files of predictions


@dataclass(frozen=True)
class FinishedSets:
    """Without a folder, nothing is kept. Only the leader uses it."""

    folder: Path | None
    predictions: Path | None = None  # the run's own. Hard links keep them, and take no room.

    @classmethod
    def of(cls, plan: Plan, trainer: Trainer, predictions: Path | None) -> FinishedSets:
        """Under a key of all that the results depend on. What is fitted follows from that."""
        if plan.config is None:
            return cls(None)
        runtime = trainer.runtime
        own_code = sorted(Path(uqrun.__file__).parent.rglob("*.py"))
        key = digest(
            plan.config,
            [plan.scoring_code, _code_of_own_metrics(plan.config), *map(file_digest, own_code)],
            [provenance.weights for provenance in trainer.provenance.values()],
            plan.restored and plan.restored.metrics["finished_at"],
            [
                [name, images.fingerprint, digest(images.groups.tobytes())]
                for name, images in trainer.data.by_name().items()
            ],
            [runtime.device.type, runtime.precision],
        )
        return cls(plan.store.folder.with_name(".scored") / key, predictions)

    def load(self, name: str) -> SetResults | None:
        if self.folder is None:
            return None
        try:
            arrays = read_arrays(self._file(name))
            results = SetResults(**json.loads(arrays.pop("json").tobytes()))
            if self.predictions:
                _link(results.shards, self._shards(name), self.predictions / name)
        except (OSError, *DAMAGE):
            return None
        for key, values in arrays.items():
            group, _, own_name = key.partition(":")
            getattr(results, group)[own_name] = values
        log.info("The set %s was scored before this run was stopped", name)
        return results

    def save(self, name: str, results: SetResults) -> None:
        if self.folder is None or results.seconds < SECONDS_WORTH_SAVING:
            return
        if self.predictions:
            results.shards = [file.name for file in (self.predictions / name).glob("*.npz")]
        fields = dict(vars(results))
        arrays = {
            f"{group}:{own_name}": values
            for group in IN_ARRAYS
            for own_name, values in fields.pop(group).items()
        }
        arrays["json"] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
        try:
            if self.predictions:
                _link(results.shards, self.predictions / name, self._shards(name))
            write_arrays(self._file(name), arrays)
        except OSError as error:
            log.warning("The run goes on, but would score %s again if stopped: %s", name, error)

    def forget(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(OSError):  # other runs may have sets there
                self.folder.parent.rmdir()

    def _file(self, name: str) -> Path:
        assert self.folder
        return self.folder / f"{digest(name)}.npz"

    def _shards(self, name: str) -> Path:
        assert self.folder
        return self.folder / digest(name)


def _link(names: list[str], source: Path, target: Path) -> None:
    """All of the files, or none."""
    with staged(target) as partial:
        partial.mkdir()
        for name in names:
            (partial / name).hardlink_to(source / name)


def _code_of_own_metrics(config: dict[str, Any]) -> dict[str, str]:
    modules = map(module_of_target, config["extra_metrics"].values())
    return code_digests(module for module in modules if not module.startswith("torchmetrics"))

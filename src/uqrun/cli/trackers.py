"""Copies of a run's history and results, for TensorBoard, MLflow and Weights & Biases."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import mlflow
lazy import wandb
lazy from tensorboard.summary import Writer

from uqrun.errors import first_line
from uqrun.storage import run_folder
from uqrun.storage.files import digest, flatten

log = logging.getLogger(__name__)

PROJECT = "uqrun"  # unless the tracker's own environment variable names another
Scalars = dict[str, float]


class Tracker:
    def add(self, scalars: Scalars, step: int) -> None:
        raise NotImplementedError

    def close(self, *, finished: bool) -> None:
        raise NotImplementedError


class TensorBoard(Tracker):
    def __init__(self, folder: Path, _name: str, _config: dict[str, Any]) -> None:
        self._writer = Writer(str(folder / run_folder.TENSORBOARD))

    def add(self, scalars: Scalars, step: int) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def close(self, *, finished: bool) -> None:
        self._writer.close()


class MLflow(Tracker):
    def __init__(self, _folder: Path, name: str, config: dict[str, Any]) -> None:
        if not os.environ.keys() & {"MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"}:
            mlflow.set_experiment(PROJECT)
        mlflow.start_run(run_name=name)
        mlflow.log_params({_for_mlflow(key): value for key, value in flatten(config)})

    def add(self, scalars: Scalars, step: int) -> None:
        mlflow.log_metrics({_for_mlflow(name): scalars[name] for name in scalars}, step)

    def close(self, *, finished: bool) -> None:
        mlflow.end_run("FINISHED" if finished else "FAILED")


class WeightsAndBiases(Tracker):
    def __init__(self, _folder: Path, name: str, config: dict[str, Any]) -> None:
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=name,
            config=config,
            settings=wandb.Settings(console="off"),
        )
        self._run.define_metric("*", step_metric="epoch")

    def add(self, scalars: Scalars, step: int) -> None:
        if step:  # its own steps may only rise, and each network begins again at epoch 1
            self._run.log({**scalars, "epoch": step})
        else:
            self._run.summary.update(scalars)

    def close(self, *, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


KINDS = {"tensorboard": TensorBoard, "mlflow": MLflow, "wandb": WeightsAndBiases}


class Trackers:
    """All that a run's settings ask for. One that fails is dropped, and costs the run nothing."""

    def __init__(self, folder: Path, name: str, config: dict[str, Any]) -> None:
        self._open: dict[str, Tracker] = {}
        self._network_numbers: dict[str, int] = {}
        self._finished = False
        wanted = ["tensorboard"] if config["tensorboard"] else []
        for kind in dict.fromkeys([*wanted, *config["trackers"]]):
            with self._dropping_on_failure(kind):
                self._open[kind] = KINDS[kind](folder, name, config)

    def add_epoch(self, summary: dict[str, Any]) -> None:
        values = dict(summary)
        checkpoint = values.pop("checkpoint")
        epoch = values.pop("epoch")
        number = self._network_numbers.setdefault(checkpoint, len(self._network_numbers))
        self._add(f"network_{number}", values, step=epoch)

    def add_results(self, results: dict[str, Any]) -> None:
        self._add("results", results, step=0)
        self._finished = True

    def close(self) -> None:
        while self._open:
            kind, tracker = self._open.popitem()
            with self._dropping_on_failure(kind):
                tracker.close(finished=self._finished)

    def _add(self, prefix: str, values: dict[str, Any], step: int) -> None:
        scalars = dict(_scalars(prefix, values))
        for kind, tracker in list(self._open.items()):
            with self._dropping_on_failure(kind):
                tracker.add(scalars, step)

    @contextmanager
    def _dropping_on_failure(self, kind: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a server that is down, say
            log.warning("The run goes on without %s, which failed: %s", kind, first_line(error))
            if tracker := self._open.pop(kind, None):
                with self._dropping_on_failure(kind):
                    tracker.close(finished=False)


def _scalars(prefix: str, values: dict[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _scalars(f"{prefix}/{name}", value)
        elif isinstance(value, int | float):
            yield f"{prefix}/{name}", value


def _for_mlflow(name: str) -> str:
    """It allows few characters, and a class may have any name."""
    plain = re.sub(r"[^\w\-./ ]|\.\.|/\.|//", "_", name)[:240]
    return plain if plain == name else f"{plain}_{digest(name)[:4]}"

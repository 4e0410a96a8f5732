"""Writing a run's folder. Only the leader does, though every rank hands it predictions."""

import json
from pathlib import Path
from typing import Any

from uqrun.cli.tensorboard_log import TensorBoardLog
from uqrun.data.image_set import ImageSet
from uqrun.data.memory import SplitMemory
from uqrun.evaluation.loop import Sink
from uqrun.evaluation.shards import Shards
from uqrun.models.weights import serialise
from uqrun.pipeline.listener import Listener
from uqrun.pipeline.origin import memory_of
from uqrun.pipeline.run import Results
from uqrun.report.single_run import draw_plots
from uqrun.runtime.device import Runtime
from uqrun.storage import run_folder
from uqrun.storage.files import file_digest, write_arrays, write_bytes, write_csv, write_json


class RunWriter(Listener):
    def __init__(self, folder: Path, launch: str, config: dict[str, Any], runtime: Runtime) -> None:
        self._folder = folder
        self._launch = launch
        self._config = config
        self._runtime = runtime
        self._tensorboard: TensorBoardLog | None = None

    def on_start(self) -> None:
        if not self._runtime.leader:
            return
        run_folder.set_aside(self._folder, self._launch, run_folder.RESULTS)
        (self._folder / run_folder.HISTORY).touch()
        if self._config["tensorboard"]:
            self._tensorboard = TensorBoardLog(self._folder / run_folder.TENSORBOARD)

    def on_epoch(self, summary: dict[str, Any]) -> None:
        if not self._runtime.leader:
            return
        with (self._folder / run_folder.HISTORY).open("a") as history:
            history.write(json.dumps(summary) + "\n")
        if self._tensorboard:
            self._tensorboard.add_epoch(summary)

    def sinks_for(self, name: str, images: ImageSet) -> list[Sink]:
        if not self._config["save_predictions"]:
            return []
        return [Shards(self._folder / run_folder.PREDICTIONS / name, images.names, self._runtime)]

    def write(self, results: Results, metrics: dict[str, Any]) -> None:
        """metrics.json comes last, so that a folder which has it is whole."""
        folder = self._folder
        write_bytes(folder / run_folder.WEIGHTS, serialise(results.predictor.weights))
        write_bytes(folder / run_folder.FITTED, serialise(results.predictor.fitted_state()))
        write_arrays(folder / run_folder.RESAMPLES, results.tests.resamples)
        write_arrays(folder / run_folder.EXAMPLES, results.tests.examples)
        write_json(folder / run_folder.CURVES, results.tests.curves, indent=None)
        write_arrays(folder / run_folder.SPLITS, memory_of(results).to_arrays(), compress=True)
        lines = SplitMemory.of(results.trainer.data).lines()
        write_csv(folder / run_folder.SPLITS_TABLE, [("image", "split", "group"), *lines])
        metrics["files"] = {name: file_digest(folder / name) for name in run_folder.CHECKED}
        if self._tensorboard:
            self._tensorboard.add_results(metrics["results"])
        draw_plots(folder, metrics)
        write_json(folder / run_folder.METRICS, metrics)

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()

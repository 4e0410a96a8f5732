"""Writing a run's folder. Only the leader does, though every rank hands it predictions."""

import json
from typing import Any

from uqrun.cli.job_folder import JobFolder
from uqrun.cli.trackers import Trackers
from uqrun.data.image_set import ImageSet
from uqrun.data.memory import SplitMemory
from uqrun.evaluation.image_table import lines_of
from uqrun.evaluation.loop import Sink
from uqrun.evaluation.shards import Shards
from uqrun.models.pretrained import input_settings_in
from uqrun.models.weights import serialise
from uqrun.pipeline.listener import Listener
from uqrun.pipeline.origin import memory_of
from uqrun.pipeline.run import Results
from uqrun.report.single_run import draw_plots
from uqrun.runtime.device import Runtime
from uqrun.storage import run_folder
from uqrun.storage.files import file_digest, write_arrays, write_bytes, write_csv, write_json


class RunWriter(Listener):
    def __init__(
        self, folder: JobFolder, launch: str, config: dict[str, Any], runtime: Runtime
    ) -> None:
        self._folder = folder.working
        self._name = str(folder.path)
        self._launch = launch
        self._config = config
        self._runtime = runtime
        self._trackers: Trackers | None = None
        if config["save_predictions"]:
            self.predictions = self._folder / run_folder.PREDICTIONS

    def on_start(self) -> None:
        if not self._runtime.leader:
            return
        run_folder.set_aside(self._folder, self._launch, run_folder.RESULTS)
        (self._folder / run_folder.HISTORY).touch()
        self._trackers = Trackers(self._folder, self._name, self._config)

    def on_epoch(self, summary: dict[str, Any]) -> None:
        if not self._runtime.leader:
            return
        with (self._folder / run_folder.HISTORY).open("a") as history:
            history.write(json.dumps(summary) + "\n")
        if self._trackers:
            self._trackers.add_epoch(summary)

    def sinks_for(self, name: str, images: ImageSet) -> list[Sink]:
        if not self.predictions:
            return []
        return [Shards(self.predictions / name, images.names, self._runtime)]

    def write(self, results: Results, metrics: dict[str, Any]) -> None:
        """metrics.json comes last, so that a folder which has it is whole."""
        folder = self._folder
        notes = input_settings_in(self._config["model"])  # for whoever has only this file
        write_bytes(folder / run_folder.WEIGHTS, serialise(results.predictor.weights, notes))
        write_bytes(folder / run_folder.FITTED, serialise(results.predictor.fitted_state()))
        write_arrays(folder / run_folder.RESAMPLES, results.tests.resamples)
        write_arrays(folder / run_folder.EXAMPLES, results.tests.examples)
        write_json(folder / run_folder.CURVES, results.tests.curves, indent=None)
        write_arrays(folder / run_folder.SPLITS, memory_of(results).to_arrays(), compress=True)
        lines = SplitMemory.of(results.trainer.data).lines()
        write_csv(folder / run_folder.SPLITS_TABLE, [("image", "split", "group"), *lines])
        for name, (images, columns) in results.tests.images.items():
            write_csv(folder / run_folder.IMAGES / f"{name}.csv", lines_of(images, columns))
        metrics["files"] = {name: file_digest(folder / name) for name in run_folder.CHECKED}
        draw_plots(folder, metrics)
        write_json(folder / run_folder.METRICS, metrics)
        if self._trackers:
            self._trackers.add_results(metrics["results"])

    def close(self) -> None:
        if self._trackers:
            self._trackers.close()

"""Scoring the test sets, and writing what comes of it to the run folder."""

import platform
import time
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from uqrun import __version__, run_folder
from uqrun.data.image_set import ImageSet
from uqrun.data.source import Data
from uqrun.evaluation.examples import Examples
from uqrun.evaluation.fitting import fit_conformal, validate
from uqrun.evaluation.loop import Evaluator, close
from uqrun.evaluation.shards import Shards
from uqrun.files import write_arrays, write_bytes, write_json
from uqrun.metrics import curves, summary
from uqrun.metrics.bins import BLOCKS, FINE, REPLICATES
from uqrun.metrics.summary import Counted
from uqrun.metrics.tally import ECE_BINS, PATCH
from uqrun.models.weights import serialise
from uqrun.predictor import Predictor


@dataclass
class Results:
    """Holds one set's sums at a time, beside those of `test`, which a set with no known rows needs."""

    predictor: Predictor
    evaluator: Evaluator
    data: Data
    folder: Path
    save_predictions: bool
    metrics: dict[str, Any] = field(default_factory=lambda: {"results": {}, "undefined": {}})
    resamples: dict[str, np.ndarray] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)
    examples: dict[str, np.ndarray] = field(default_factory=dict)
    inference_s: float = 0
    _entropy: dict[str, float] = field(default_factory=dict)  # the mean on val, for each section of metrics.json
    _test: dict[str, Counted] = field(default_factory=dict)

    def fit_held_out(self) -> None:
        """The calibrator, the abstention curve and PAvPU's threshold on `val`; conformal sets on `calib`."""
        predictor = self.predictor
        raw, calibrated = validate(self.evaluator, self.data.val, predictor.scaling)
        predictor.abstention = curves.abstention(calibrated)
        values = summary.scalars(calibrated)
        self._entropy["results"] = values["entropy"]
        self.metrics["validation"] = {name: values[name] for name in ("accuracy", "miou", "nll", "ece", "entropy")}
        if predictor.scaling:
            before = summary.scalars(raw)
            self._entropy["uncalibrated"], self.metrics["validation"]["uncalibrated_nll"] = (
                before["entropy"],
                before["nll"],
            )
            self.metrics["calibration"] = predictor.scaling.describe()
        if predictor.conformal:
            fit_conformal(self.evaluator, self.data.calib, predictor.scaling, predictor.conformal)

    def score(self, name: str, images: ImageSet) -> None:
        """One pass gives the raw and the calibrated results. `test` must come first."""
        evaluator, runtime, started = self.evaluator, self.evaluator.runtime, time.monotonic()
        lends = name == "test" and any(not other.class_counts.any() for other in self.data.tests.values())
        tallies = {
            section: evaluator.tally(
                images, lends or images.unknown_count > 0, section == "results" and bool(self.predictor.conformal), mean
            )
            for section, mean in self._entropy.items()
        }
        examples = Examples(len(images), self.data.task.segmentation)
        shards = Shards(self.folder / run_folder.PREDICTIONS / name, images.names, runtime)
        for batch in evaluator.batches(name, images):
            prediction = self.predictor.finished(batch.prediction)
            for section, tally in tallies.items():
                tally.update(prediction if section == "results" else batch.prediction, batch.labels, batch.positions)
            examples.add(batch, prediction)
            if self.save_predictions:
                shards.add(batch, prediction)
        shards.close()
        if not images.tag or images.tag.startswith("rotate"):
            self.examples |= {f"{name}/{key}": values for key, values in examples.result(runtime).items()}
        counted = {section: close(tally, name, images) for section, tally in tallies.items()}
        if name == "test":
            self._test, self.inference_s = counted, time.monotonic() - started
        for section in counted if runtime.leader else ():
            self._summarise(section, name, counted[section], drawn=not images.tag)

    def _summarise(self, section: str, name: str, counted: Counted, drawn: bool) -> None:
        values = summary.scalars(counted, self._test[section])
        resampled = summary.replicates(counted, self._test[section], values)
        entry, undefined = summary.entry(counted, values, resampled, self.data.task.classes)
        self.metrics.setdefault(section, {})[name] = entry
        key = name if section == "results" else f"{section}.{name}"
        self.metrics["undefined"] |= {f"{key}.{metric}": reason for metric, reason in undefined.items()}
        if resampled:
            fields = [(metric, np.float32) for metric in resampled]
            self.resamples[key] = np.rec.fromarrays(list(resampled.values()), fields)
        if drawn:
            self.curves[key] = curves.curves(counted, self._test[section])

    def write(self, config: dict[str, Any], **more: Any) -> dict[str, Any]:
        """Write all but metrics.json, and return what belongs in that."""
        folder, predictor, runtime = self.folder, self.predictor, self.evaluator.runtime
        write_bytes(folder / run_folder.WEIGHTS, serialise(predictor.weights))
        write_bytes(folder / run_folder.FITTED, serialise(predictor.fitted()))
        write_arrays(folder / run_folder.RESAMPLES, self.resamples)
        write_arrays(folder / run_folder.EXAMPLES, self.examples)
        write_json(folder / run_folder.CURVES, self.curves, indent=None)
        return {
            "schema_version": run_folder.SCHEMA_VERSION,
            "finished_at": datetime.now(timezone.utc).isoformat(),
            "config": config,
            "environment": {"uqrun": __version__, "python": platform.python_version(), **runtime.describe()},
            "conventions": {
                "ece_bins": ECE_BINS,
                "rank_bins": FINE,
                "pavpu_patch": PATCH,
                "positive_class": "unknown",
                "pooling": "mean of probabilities; rows pooled over the whole set",
                "resolution": list(self.data.task.size),
                "masks": config["method"].get("masks"),
                "intervals": f"95%, from {REPLICATES} resamples of {BLOCKS} blocks of images; for ece, adaptive_ece, "
                "mce and smooth_ece they show the spread of an estimator that is biased upwards",
            },
            "task": asdict(self.data.task),
            "estimators": predictor.method.num_estimators,
            "parameters": predictor.parameters,
            "missing": self.data.missing,
            **more,
            **self.metrics,
        }

"""A run's results as metrics.json has them."""

import math
import os
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from uqrun import __version__
from uqrun.methods.mc_dropout import McDropout
from uqrun.metrics.base import ECE_BINS
from uqrun.metrics.histogram import FINE_BINS
from uqrun.metrics.pavpu import PATCH
from uqrun.metrics.resampling import BLOCKS, REPLICATES
from uqrun.pipeline.origin import checkpoints_of, origin_of
from uqrun.pipeline.run import Results
from uqrun.storage.run_folder import SCHEMA_VERSION

VALIDATION_METRICS = ("accuracy", "miou", "nll", "ece", "entropy")


def describe(results: Results) -> dict[str, Any]:
    """All but the `config`, `choices` and `files`, which are the command line's to add."""
    predictor = results.predictor
    description: dict[str, Any] = {
        "schema_version": SCHEMA_VERSION,
        "finished_at": datetime.now(UTC).isoformat(),
        "environment": {
            "uqrun": __version__,
            "python": platform.python_version(),
            "working_dir": os.getcwd(),
            **predictor.runtime.describe(),
        },
        "conventions": _conventions(results),
        "task": asdict(predictor.task),
        "estimators": predictor.method.num_estimators,
        "parameters": predictor.parameter_count,
        "checkpoints": checkpoints_of(results),
        "origin": origin_of(results),
        "timings": {
            "data_s": results.seconds["data"],
            "train_s": results.trainer.train_s,
            "test_s": results.tests.seconds_on_test,
            "evaluate_s": results.seconds["rest"] - results.trainer.train_s,
        },
        "validation": {name: results.held_out.final.get(name) for name in VALIDATION_METRICS},
        "roles": {name: asdict(role) for name, role in results.tests.roles.items()},
        **results.tests.sections,
        "undefined": results.tests.undefined,
        "decisions": {
            "unknown_score": predictor.rule.unknown_score,
            "unknown_above": _or_none(predictor.rule.unknown_above),
            "notes": [*predictor.rule.notes, *_on_restored_thresholds(results)],
        },
        "features": str(predictor.scorer.feature_layer or "") or None,
        "missing": results.trainer.data.missing,
        "skipped": results.trainer.data.skipped,
    }
    if predictor.calibrator:
        description["calibration"] = predictor.calibrator.describe()
        for name in ("nll", "entropy"):
            description["validation"][f"uncalibrated_{name}"] = results.held_out.uncalibrated.get(
                name
            )
    return description


def _on_restored_thresholds(results: Results) -> list[str]:
    restored = results.plan.restored
    if not (restored and results.held_out.decisions_are_restored):
        return []
    theirs = restored.metrics["results"]["test"]["fingerprint"]
    if theirs == results.trainer.data.tests["test"].fingerprint:
        return []
    return [
        "the thresholds were fitted on the given run's own calib, "
        "so their guarantees hold only for images like those"
    ]


def _or_none(threshold: float) -> float | None:
    return threshold if math.isfinite(threshold) else None


def _conventions(results: Results) -> dict[str, Any]:
    """Runs share a table only if these are equal, so a change to them needs a migration."""
    method = results.predictor.method
    return {
        "ece_bins": ECE_BINS,
        "rank_bins": FINE_BINS,
        "pavpu_patch": PATCH,
        "positive_class": "unknown",
        "pooling": "mean of probabilities; all of a set's labels pooled",
        "resolution": list(results.plan.task.size),
        "masks": method.masks if isinstance(method, McDropout) else None,
        "intervals": (
            f"95%, from {REPLICATES} resamples of {BLOCKS} blocks of images; "
            "for ece, adaptive_ece, mce and smooth_ece "
            "they show the spread of an estimator that is biased upwards"
        ),
    }

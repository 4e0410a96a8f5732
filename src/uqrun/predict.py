"""Predicting from Python with a finished run."""

from pathlib import Path

from uqrun.pipeline.saved_run import SavedRun


def load(run_dir: str | Path, device: str = "auto") -> SavedRun:
    """A finished run, ready to predict: `load(RUN_DIR).predict(["a.png", "more/"])`."""
    return SavedRun(Path(run_dir), device)

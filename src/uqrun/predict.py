"""Predicting from Python with a finished run."""

from pathlib import Path

from uqrun.pipeline.saved_run import SavedRun
from uqrun.runtime.device import left_as_it_was


def load(run_dir: str | Path, device: str = "auto", *, trust_code: bool = False) -> SavedRun:
    """A finished run, ready to predict: `load(RUN_DIR).predict(["a.png", "more/"])`.

    `trust_code` lets the folder name code outside uqrun, such as a model of your own.
    """
    with left_as_it_was():
        return SavedRun(Path(run_dir), device, trust_code=trust_code)

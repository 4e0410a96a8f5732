"""How many independent MC dropout draws match 10 stratified ones. Usage: mask_error.py RUN_DIR

It scores the run's network again on its own data, so give it a run with a small test set.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import installed, timed

SEEDS = 6
DATA_AND_MODEL = ("dataset", "model", "data_dir", "experiment")


def variance_over_seeds(run: Path, masks: str) -> float:
    overrides = json.loads((run / "status.json").read_text())["overrides"]
    command = [word for word in overrides if word.startswith(DATA_AND_MODEL)]
    command += [f"weights={run}", "method=mc_dropout", f"method.masks={masks}"]
    command += [f"seed=range({SEEDS})", "save_predictions=true", "figures=false"]
    with tempfile.TemporaryDirectory() as folder:
        timed(installed("uqrun"), "-m", *command, f"hydra.sweep.dir={folder}")
        probs = np.array([test_probs(Path(folder, str(seed))) for seed in range(SEEDS)])
    return probs.var(axis=0, ddof=1).mean(dtype=np.float64)


def test_probs(run: Path) -> np.ndarray:
    shards = sorted((run / "predictions/test").iterdir())
    return np.concatenate([np.load(shard)["probs"] for shard in shards])


def main() -> None:
    run = Path(sys.argv[1])
    # Both are unbiased, and the variance of independent draws falls as one over their number.
    gain = variance_over_seeds(run, "independent") / variance_over_seeds(run, "stratified")
    print(f"10 stratified draws match {10 * gain:.0f} independent ones")


if __name__ == "__main__":
    main()

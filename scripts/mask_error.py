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


def main() -> None:
    run = Path(sys.argv[1])
    overrides = json.loads((run / "status.json").read_text())["overrides"]
    kept = [word for word in overrides if word.startswith(("dataset", "model", "data_dir", "experiment"))]
    variance = {}
    for masks in "independent", "stratified":
        with tempfile.TemporaryDirectory() as folder:
            sweep = f"seed=range({SEEDS})", f"hydra.sweep.dir={folder}", "save_predictions=true", "figures=false"
            timed(
                installed("uqrun"), "-m", *kept, f"weights={run}", "method=mc_dropout", f"method.masks={masks}", *sweep
            )
            shards = (sorted(Path(folder, str(seed), "predictions/test").iterdir()) for seed in range(SEEDS))
            probs = np.array([np.concatenate([np.load(shard)["probs"] for shard in one]) for one in shards])
        variance[masks] = probs.var(0, ddof=1).mean(dtype=np.float64)
    # Both are unbiased, and the variance of independent draws falls as one over their number.
    print(f"10 stratified draws match {10 * variance['independent'] / variance['stratified']:.0f} independent ones")


if __name__ == "__main__":
    main()

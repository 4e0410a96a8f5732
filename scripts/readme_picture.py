"""Draws the README's picture from a run on generated scenes. Usage: RUN_DIR PICTURE"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measuring import run_uqrun

from uqrun.core.task import Task
from uqrun.report.overlays import heat_over, score_range
from uqrun.report.palette import colored

COMMAND = ["model=probe", "model.min_size=140", "method=baseline", "scores=[knn]"]


def main() -> None:
    folder, picture = map(Path, sys.argv[1:])
    _, metrics = run_uqrun(folder, *COMMAND, f"output_dir={folder.parent}")
    with np.load(folder / "examples.npz") as examples:
        last = np.flatnonzero(examples["ood/fixed"])[-1]
        names = ("images", "predicted", "entropy", "score.knn")
        image, predicted, entropy, knn = (examples[f"ood/{name}"][last] for name in names)
    panels = {
        "Image": image.transpose(1, 2, 0),
        "Prediction": colored(predicted, Task.from_json(metrics["task"])),
        "Entropy": heat_over(image, entropy, score_range([entropy])),
        "Distance from the training data": heat_over(image, knn, score_range([knn])),
    }
    figure = Figure(figsize=(12, 1.85), layout="constrained")
    for axes, (title, pixels) in zip(figure.subplots(1, len(panels)), panels.items()):
        axes.imshow(pixels, interpolation="bilinear")
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main()

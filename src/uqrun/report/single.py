"""One run's own table and figures."""

import logging
from pathlib import Path
from typing import Any

from uqrun import run_folder
from uqrun.report.columns import COLUMNS, GROUPS, figures_of, flatten
from uqrun.report.comparison import compare
from uqrun.report.runs import Run, shift_of
from uqrun.report.terminal import print_table

log = logging.getLogger(__name__)


def draw_figures(folder: Path, metrics: dict[str, Any]) -> None:
    if wanted := metrics["config"]["figures"]:
        try:
            from uqrun.report.figures import draw

            draw(compare([Run(folder, metrics)])[0], folder / run_folder.FIGURES, pdf=wanted == "pdf")
        except Exception:
            log.exception("The figures could not be drawn. The results are not affected")


def print_results(folder: Path, metrics: dict[str, Any]) -> None:
    sets = {}
    for name in (name for name in metrics["results"] if not shift_of(name)):
        sets[name] = figures_of(metrics["results"][name])
        if "uncalibrated" in metrics:
            sets[f"{name}, raw"] = figures_of(metrics["uncalibrated"][name])
    intervals = dict(flatten(metrics["results"]["test"]["intervals"]))
    rows = []
    for group, columns in GROUPS.items():
        lines = []
        for column in (column for column in columns if any(column.name in values for values in sets.values())):
            test, *others = (column.show(values.get(column.name)) for values in sets.values())
            interval = " to ".join(map(column.show, intervals.get(column.name, ())))
            lines.append([f"  {column.heading}", test, interval, *others])
        kind = "Segmentation" if metrics["task"]["segmentation"] else "Classification"
        rows += [[kind if group == "Quality" else group], *lines] if lines else []
    choices = metrics["choices"]
    print_table(f"{choices['method']} on {choices['dataset']}", ["", "test", "95% interval", *list(sets)[1:]], rows)
    columns = [COLUMNS[name] for name in ("accuracy", "nll", "ece", "entropy")]
    if shifted := {name: result for name, result in metrics["results"].items() if shift_of(name)}:
        rows = [[name, *(column.show(result[column.name]) for column in columns)] for name, result in shifted.items()]
        print_table("Under shift", ["", *(column.heading for column in columns)], rows)
    print(f"\nResults: {folder / run_folder.METRICS}", flush=True)

"""One run's own tables and plots."""

import logging
from pathlib import Path
from typing import Any

from uqrun.report.columns import GROUPS, QUALITY, column, columns_for, metric_values
from uqrun.report.comparison import compare
from uqrun.report.runs import Run
from uqrun.report.terminal import print_table
from uqrun.storage import run_folder
from uqrun.storage.files import flatten

log = logging.getLogger(__name__)

UNDER_SHIFT = [column(name) for name in ("accuracy", "nll", "ece", "entropy")]


def draw_plots(folder: Path, metrics: dict[str, Any]) -> None:
    wanted = metrics["config"]["figures"]
    if not wanted:
        return
    try:
        from uqrun.report.plots import draw_all  # matplotlib is slow to import

        (study,) = compare([Run(folder, metrics)])
        draw_all(study, folder / run_folder.FIGURES, pdf=wanted == "pdf")
    except Exception:  # a plot is not worth a run
        log.exception("The plots could not be drawn. The results are not affected")


def print_results(folder: Path, metrics: dict[str, Any]) -> None:
    run = Run(folder, metrics)
    _print_unshifted(run)
    for note in metrics["decisions"]["notes"]:
        print(f"Decisions: {note}.")
    _print_shifted(run)
    print(f"\nResults: {folder / run_folder.METRICS}", flush=True)


def _print_unshifted(run: Run) -> None:
    """A line for each metric, and a column for each set, with one more before any calibrator."""
    sets = {}
    for name, result in run.results.items():
        if run.role(name).is_shifted:
            continue
        sets[name] = metric_values(result)
        if "uncalibrated" in run.metrics:
            sets[f"{name}, raw"] = metric_values(run.metrics["uncalibrated"][name])
    columns = columns_for(name for values in sets.values() for name in values)
    on_test = sets.pop("test")
    intervals = dict(flatten(run.results["test"]["intervals"]))
    task_name = "Segmentation" if run.task.segmentation else "Classification"

    lines = []
    for group in GROUPS:
        metrics = [metric for metric in columns if metric.group == group]
        if metrics:
            lines.append([task_name if group == QUALITY else group])
        for metric in metrics:
            interval = " to ".join(map(metric.show, intervals.get(metric.name, ())))
            others = [metric.show(values.get(metric.name)) for values in sets.values()]
            value = metric.show(on_test.get(metric.name))
            lines.append([f"  {metric.heading}", value, interval, *others])
    title = f"{run.method} on {run.metrics['choices']['dataset']}"
    print_table(title, ["", "test", "95% interval", *sets], lines)
    for name, result in run.results.items():
        if result["notes"] and not run.role(name).is_shifted:
            print(f"{name}: {'; '.join(result['notes'])}.")


def _print_shifted(run: Run) -> None:
    lines = [
        [name, *(metric.show(result[metric.name]) for metric in UNDER_SHIFT)]
        for name, result in run.results.items()
        if run.role(name).is_shifted
    ]
    if lines:
        print_table("Under shift", ["", *(metric.heading for metric in UNDER_SHIFT)], lines)

"""One run's own tables and plots."""

import logging
import math
from pathlib import Path
from typing import Any

from uqrun.errors import some_of
from uqrun.report.columns import (
    DETECTION,
    DETECTION_METRICS,
    GROUPS,
    OF_A_CLASS,
    QUALITY,
    column,
    columns_for,
    metric_values,
)
from uqrun.report.comparison import compare
from uqrun.report.runs import Run
from uqrun.report.terminal import print_table
from uqrun.storage import run_folder
lazy from uqrun.report.plots import draw_all

log = logging.getLogger(__name__)

MOST_CLASSES_SHOWN = 20
UNDER_SHIFT = [column(name) for name in ("accuracy", "nll", "ece", "entropy")]


def draw_plots(folder: Path, metrics: dict[str, Any]) -> None:
    wanted = metrics["config"]["figures"]
    if not wanted:
        return
    try:
        (study,) = compare([Run(folder, metrics)])
        draw_all(study, folder / run_folder.FIGURES, pdf=wanted == "pdf")
    except Exception:  # a plot is not worth a run
        log.exception("The plots could not be drawn. The results are not affected")


def print_results(folder: Path, metrics: dict[str, Any]) -> None:
    run = Run(folder, metrics)
    _print_unshifted(run)
    _print_detection(run)
    _print_classes(run)
    _print_shifted(run)
    _print_notes(run)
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
    columns = [one for one in columns if one.name != "miou" or run.task.segmentation]
    on_test = sets.pop("test")
    intervals = run.intervals("test")
    task_name = "Segmentation" if run.task.segmentation else "Classification"

    lines = []
    for group in GROUPS:
        metrics = [metric for metric in columns if metric.group == group != DETECTION]
        if metrics:
            lines.append([task_name if group == QUALITY else group])
        for metric in metrics:
            interval = " to ".join(map(metric.show, intervals.get(metric.name, ())))
            others = [metric.show(values.get(metric.name)) for values in sets.values()]
            value = metric.show(on_test.get(metric.name))
            lines.append([f"  {metric.heading}", value, interval, *others])
    title = f"{run.method} on {run.metrics['choices']['dataset']}"
    print_table(title, ["", "test", "95% interval", *sets], lines)


def _print_detection(run: Run) -> None:
    """A table for each set with unknowns, with a line for each score."""
    for name, result in run.results.items():
        if "detection" not in result or run.role(name).is_shifted:
            continue
        values = metric_values(result)
        endings = {metric: metric.upper() for metric in DETECTION_METRICS}
        if run.task.segmentation and any(".per_image." in key for key in values):
            endings |= {f"per_image.{one}": f"{one.upper()} by image" for one in DETECTION_METRICS}
        lines = []
        for score in result["detection"]:
            keys = [f"detection.{score}.{ending}" for ending in endings]
            lines.append([score, *(column(key).show(values.get(key)) for key in keys)])
        print_table(f"Finding unknowns in {name} (%)", ["Score", *endings.values()], lines)


def _print_classes(run: Run) -> None:
    test = run.results["test"]
    if not 0 < len(test["per_class"]) <= MOST_CLASSES_SHOWN:
        return
    first = next(iter(test["per_class"].values()))
    metrics = [one for one in OF_A_CLASS.values() if one.name in first]
    recall, *others = (one for one in metrics if one.name != "iou" or run.task.segmentation)
    lines = []
    for name, values in test["per_class"].items():
        bounds = run.intervals("test").get(f"per_class.{name}.{recall.name}", ())
        cells = [recall.show(values[recall.name]), " to ".join(map(recall.show, bounds))]
        cells += [metric.show(values[metric.name]) for metric in others]
        lines.append([name, f"{values['count']:,}", *cells])
    header = ["Class", "Count", recall.title, "95% interval", *(one.title for one in others)]
    print_table("Classes on test (%)", header, lines)


def _print_notes(run: Run) -> None:
    notes = [f"Decisions: {note}." for note in run.metrics["decisions"]["notes"]]
    threshold = run.results["test"].get("abstention", {}).get("threshold")
    if threshold and math.isclose(threshold, 1 / len(run.task.classes)):
        notes.append("Decisions: any confidence is accepted, since none is too low for this risk.")
    for name, result in run.results.items():
        words = list(result["notes"])
        if missed := result["never_predicted"]:
            words.append(f"the model never predicts {some_of(missed)}")
        if _exceeds_promise(run, name):
            words.append("the promised risk is exceeded, so these images may be unlike calib's")
        if words and not run.role(name).is_shifted:
            notes.append(f"{name}: {'; '.join(words)}.")
    if notes:
        print("", *notes, sep="\n")


def _exceeds_promise(run: Run, test_set: str) -> bool:
    """Whether the whole interval of the error rate among the accepted lies above the promise."""
    promised = run.results[test_set].get("abstention", {}).get("promised")
    interval = run.intervals(test_set).get("abstention.risk")
    return bool(promised and interval and interval[0] > promised)


def _print_shifted(run: Run) -> None:
    lines = [
        [name, *(metric.show(result[metric.name]) for metric in UNDER_SHIFT)]
        for name, result in run.results.items()
        if run.role(name).is_shifted
    ]
    if lines:
        print_table("Under shift", ["", *(metric.heading for metric in UNDER_SHIFT)], lines)

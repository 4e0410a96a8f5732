"""Curves and bars, for one run or overlaid for many. Curves are means over seeds."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uqrun.core.roles import Role
from uqrun.core.task import Task
from uqrun.report.canvas import Canvas, shorten
from uqrun.report.columns import column
from uqrun.report.comparison import Study, Table
from uqrun.report.rows import Row

MOST_BARS = 30
RAREST_SHOWN_BIN = 0.001
DIAGONAL_GREY = "0.8"


def charts(study: Study, rows: list[Row]) -> Iterator[tuple[str, Figure]]:
    """Each chart that the runs have the data for, with its name."""
    canvas = Canvas(rows)
    task = study.task
    test = study.main_table
    if canvas.curves(test, "reliability"):
        yield "reliability", _reliability(canvas, test, task)
        yield "risk_coverage", _risk_coverage(canvas, test)

    names_seen = set()
    for number, table in enumerate(study.tables):
        if canvas.curves(table, "roc"):
            suffix = f"_{number}" if table.test_set in names_seen else ""
            yield f"detection_{table.test_set}{suffix}", _detection(canvas, table, task)
        names_seen.add(table.test_set)

    if any(table.role.is_shifted for table in study.tables):
        yield "shifts", _shifts(canvas, study)

    confusions = canvas.curves(test, "confusion")
    if len(rows) == 1 and confusions and not task.segmentation:
        (by_seed,) = confusions.values()
        yield "confusion", _confusion(np.mean(by_seed, axis=0), task)
    else:
        yield "per_class", _per_class(canvas, test, task)

    if any(row.first_run.history for row in rows):
        yield "training", _training(canvas, rows)


def _units(task: Task) -> str:
    return "pixels" if task.segmentation else "images"


def _even_edges(bars: int) -> np.ndarray:
    return np.linspace(0, 1, bars + 1)


def _reliability(canvas: Canvas, table: Table, task: Task) -> Figure:
    figure, (top, bottom) = canvas.figure(5.5, 5, nrows=2, sharex=True, height_ratios=[3, 1])
    top.plot([0, 1], [0, 1], color=DIAGONAL_GREY)
    for row, diagrams in canvas.curves(table, "reliability").items():
        shares = np.array([diagram["share"] for diagram in diagrams])  # [seeds, bins]
        mean_share = shares.mean(axis=0)
        shown = mean_share >= RAREST_SHOWN_BIN
        means = {}
        for key in ("confidence", "accuracy"):
            values = np.array([diagram[key] for diagram in diagrams])
            means[key] = np.average(values[:, shown], weights=shares[:, shown], axis=0)
        top.plot(means["confidence"], means["accuracy"], marker=".", **canvas.style(row))
        bottom.stairs(mean_share, _even_edges(len(mean_share)), **canvas.style(row))
    title = f"Reliability on test (bins with 0.1% of {_units(task)} or more)"
    top.set(title=title, ylabel="Accuracy", xlim=(0, 1.01), ylim=(0, 1.02))
    bottom.set(
        xlabel="Confidence", ylabel=f"Share of {_units(task)}", yscale="log", ylim=(1e-4, 1.5)
    )
    bottom.set_yticks([1e-4, 1e-2, 1], ["0.01%", "1%", "100%"])
    bottom.minorticks_off()
    return figure


def _risk_coverage(canvas: Canvas, table: Table) -> Figure:
    figure, (axes,) = canvas.figure(5.5, 3.8)
    for row, curves in canvas.curves(table, "risk").items():
        axes.plot(np.arange(1, 101), 100 * np.mean(curves, axis=0), **canvas.style(row))
        _mark_threshold(axes, row, canvas.style(row)["color"])
    axes.set(
        title="Risk against coverage on test\n(dot: what the threshold gave; dotted: its promise)",
        xlabel="Coverage (%)",
        ylabel="Errors among accepted (%)",
    )
    return figure


def _mark_threshold(axes: Axes, row: Row, color: str) -> None:
    percent = {name: 100 * cell.mean for name, cell in row.cells.items()}
    if "abstention.risk" in percent:
        point = percent["abstention.coverage"], percent["abstention.risk"]
        axes.plot(*point, marker="o", color=color, markeredgecolor="white", zorder=3)
    if "abstention.promised" in percent:
        axes.axhline(percent["abstention.promised"], color=color, linestyle=":", linewidth=0.8)


def _detection(canvas: Canvas, table: Table, task: Task) -> Figure:
    units = _units(task)
    figure, (roc, *histograms) = canvas.figure(10, 3.4, ncols=3)
    roc.plot([0, 1], [0, 1], color=DIAGONAL_GREY)
    for row, curves in canvas.curves(table, "roc").items():
        false_rate, true_rate = np.mean(curves, axis=0)
        roc.plot(false_rate, true_rate, **canvas.style(row))
    roc.set(
        title=f"ROC of entropy on {table.test_set}",
        xlabel=f"Known {units} flagged",
        ylabel=f"Unknown {units} flagged",
    )
    for axes, side in zip(histograms, ("known", "unknown")):
        for row, curves in canvas.curves(table, "entropy").items():
            shares = np.mean([curve[side] for curve in curves], axis=0)
            axes.stairs(shares, _even_edges(len(shares)), **canvas.style(row))
        axes.set(
            title=f"{side.capitalize()} {units}",
            xlabel="Entropy, as a share of its maximum",
            ylabel=f"Share of {units}",
        )
    return figure


def _shifts(canvas: Canvas, study: Study) -> Figure:
    """Down: the shifts. Across: three metrics, each against the strength."""
    shifted = [table for table in study.tables if table.role.is_shifted]
    shifts = list(dict.fromkeys(table.role.shift for table in shifted))
    columns = [column(name) for name in ("accuracy", "ece", "entropy")]
    figure, all_axes = canvas.figure(10, 0.6 + 2.1 * len(shifts), nrows=len(shifts), ncols=3)
    axes_in_order = iter(all_axes)
    for shift in shifts:
        tables = [table for table in shifted if table.role.shift == shift]
        steps = [Role("shifted", shift, severity) for severity in range(6)]
        unit = "degrees" if steps[0].is_rotated else "severity"
        for metric in columns:
            axes = next(axes_in_order)
            for clean in canvas.rows(study.main_table):
                means = _means_by_strength(clean, tables, metric.name)
                values = [metric.scaled(mean) for mean in means.values()]
                axes.plot(list(means), values, marker=".", **canvas.style(clean))
            axes.set(xlabel=f"{shift} ({unit})", ylabel=metric.heading)
            axes.set_xticks([step.strength for step in steps])
    return figure


def _means_by_strength(clean: Row, tables: list[Table], metric: str) -> dict[float, float]:
    rows = {0.0: clean}
    for table in tables:
        for row in table.rows:
            if row.label == clean.label:
                rows[table.role.strength] = row
    return {
        strength: rows[strength].cells[metric].mean
        for strength in sorted(rows)
        if metric in rows[strength].cells
    }


def _per_class(canvas: Canvas, table: Table, task: Task) -> Figure:
    """IoU for masks. For images, whose accuracies crowd near 100%, the error rate."""
    rows = canvas.rows(table)
    quality = [_mean_per_class(row, "iou" if task.segmentation else "accuracy") for row in rows]
    worst_first = np.ma.argsort(np.ma.mean(quality, axis=0))
    shown = np.sort(worst_first[:MOST_BARS])

    inches_per_class = max(0.22, 0.06 * len(rows))
    figure, (axes,) = canvas.figure(5.5, 1.2 + len(shown) * inches_per_class)
    spacing = 0.8 / len(rows)
    thickness = max(2.5, 8 / len(rows))
    for number, (row, values) in enumerate(zip(rows, quality)):
        places = np.arange(len(shown)) - 0.4 + spacing * (number + 0.5)
        lengths = values[shown] if task.segmentation else 1 - values[shown]
        axes.hlines(places, 0, 100 * lengths, linewidth=thickness, **canvas.style(row))
    axes.set_yticks(range(len(shown)), [shorten(task.classes[label]) for label in shown])
    selection = f", the {MOST_BARS} worst" if len(task.classes) > MOST_BARS else ""
    axes.set(
        title=f"Classes on test{selection}",
        xlabel="IoU (%)" if task.segmentation else "Errors (%)",
        xlim=(0, None),
        ylim=(max(1, len(shown)) - 0.5, -0.5),
    )
    return figure


def _mean_per_class(row: Row, metric: str) -> np.ma.MaskedArray:
    by_seed = [
        [values[metric] for values in run.results["test"]["per_class"].values()] for run in row.runs
    ]
    return np.ma.masked_invalid(np.array(by_seed, dtype=float)).mean(axis=0)


def _confusion(shares: np.ndarray, task: Task) -> Figure:
    names = [shorten(name) for name in task.classes]
    side = 0.22 * len(names)
    figure = Figure((3.5 + side, 2.6 + side), layout="constrained")
    axes = figure.subplots()
    matrix = axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # so that rare errors show
    scale = figure.colorbar(matrix, label="Share of the true class")
    scale.set_ticks([0, 0.1, 0.5, 1], labels=["0", "1%", "25%", "100%"])
    names_are_short = max(map(len, names)) <= 2
    axes.set_xticks(range(len(names)), names, rotation=0 if names_are_short else 90)
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion on test", xlabel="Predicted", ylabel="True")
    return figure


def _training(canvas: Canvas, rows: list[Row]) -> Figure:
    titles = {"loss": "Training loss", "val_nll": "NLL on val", "val_accuracy": "Accuracy on val"}
    figure, all_axes = canvas.figure(10, 3, ncols=len(titles))
    if len(rows) > 1:
        figure.suptitle("Methods that share a network share its curves", fontsize=9)
    for axes, (key, title) in zip(all_axes, titles.items()):
        for row in rows:
            curves = [[epoch[key] for epoch in run.history] for run in row.runs if run.history]
            if curves:
                by_epoch = zip_longest(*curves, fillvalue=np.nan)  # a seed may have stopped early
                mean = np.nanmean(list(by_epoch), axis=1)
                axes.plot(np.arange(len(mean)) + 1, mean, marker=".", **canvas.style(row))
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure

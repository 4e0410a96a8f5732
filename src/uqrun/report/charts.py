"""Curves and bars, for one run or overlaid for many. Curves are means over seeds."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uqrun.report.columns import COLUMNS
from uqrun.report.comparison import Row, Study, Table
from uqrun.report.runs import shift_of

# From Paul Tol's colour-blind-safe muted scheme.
COLORS = {
    "baseline": "#000000",
    "mc_dropout": "#332288",
    "mcbn": "#88CCEE",
    "dec": "#CC6677",
    "ensemble": "#117733",
    "swag": "#DDCC77",
    "laplace": "#AA4499",
    "tta": "#44AA99",
}
DASHES = ["-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (1, 3)), (0, (8, 3)), (0, (4, 4))]
MOST_BARS = 30


class Charts:
    """Draws the rows of a study that have the given labels."""

    def __init__(self, study: Study, rows: list[Row]) -> None:
        self.study, self.styles, seen = study, dict[str, dict[str, Any]](), Counter[str]()
        for row in rows:
            method = row.runs[0].method
            self.styles[row.label] = {"color": COLORS.get(method, "#999933"), "linestyle": DASHES[seen[method] % 8]}
            seen[method] += 1

    def all(self) -> Iterator[tuple[str, Figure]]:
        test = self.study.tables[0]
        if self._curves(test, "reliability"):
            yield "reliability", self._reliability(test)
            yield "risk_coverage", self._risk(test)
        for number, table in enumerate(self.study.tables):
            if self._curves(table, "roc"):
                repeated = any(other.test_set == table.test_set for other in self.study.tables[:number])
                yield f"detection_{table.test_set}{f'_{number}' * repeated}", self._detection(table)
        if any(shift_of(table.test_set) for table in self.study.tables):
            yield "shifts", self._shifts()
        confusion = self._curves(test, "confusion")
        if len(self.styles) == len(confusion) == 1 and not self.study.task["segmentation"]:
            yield "confusion", self._confusion(np.mean(confusion[0][1], axis=0))
        else:
            yield "per_class", self._per_class(test)
        if any(row.runs[0].history for row in self._rows(test)):
            yield "training", self._training(test)

    def _rows(self, table: Table) -> list[Row]:
        return [row for row in table.rows if row.label in self.styles]

    def _curves(self, table: Table, name: str) -> list[tuple[Row, list[Any]]]:
        found = ((row, [run.curves.get(table.test_set, {}).get(name) for run in row.runs]) for row in self._rows(table))
        return [(row, curves) for row, curves in found if all(curves)]

    def _figure(self, rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Axes]]:
        """With the legend below the axes, where it hides nothing."""
        labels = [textwrap.fill(label, int(13 * size[0])) for label in self.styles]
        across = max(1, min(len(labels), int(15 * size[0] // (max(map(len, labels)) + 7))))
        lines = sum(label.count("\n") + 1 for label in labels)
        figure = Figure((size[0], size[1] + 0.2 * math.ceil(lines / across)), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
        handles = [axes[0].plot([], [], **style)[0] for style in self.styles.values()]
        figure.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)
        return figure, axes

    def _reliability(self, table: Table) -> Figure:
        figure, (top, bottom) = self._figure(2, 1, (5.5, 5), sharex=True, height_ratios=[3, 1])
        top.plot([0, 1], [0, 1], color="0.8")
        for row, curves in self._curves(table, "reliability"):
            share, confidence, accuracy = (
                np.array([c[key] for c in curves]) for key in ("share", "confidence", "accuracy")
            )
            shown = share.mean(0) >= 0.001
            points = [(values * share).sum(0)[shown] / share.sum(0)[shown] for values in (confidence, accuracy)]
            top.plot(*points, marker=".", **self.styles[row.label])
            bottom.stairs(share.mean(0), np.linspace(0, 1, share.shape[1] + 1), **self.styles[row.label])
        top.set(
            title="Reliability on test (bins with 0.1% of rows or more)",
            ylabel="Accuracy",
            xlim=(0, 1.01),
            ylim=(0, 1.02),
        )
        bottom.set(xlabel="Confidence", ylabel="Share of rows", yscale="log", ylim=(1e-4, 1.5))
        bottom.set_yticks([1e-4, 1e-2, 1], ["0.01%", "1%", "100%"])
        bottom.minorticks_off()
        return figure

    def _risk(self, table: Table) -> Figure:
        figure, (axes,) = self._figure(1, 1, (5.5, 3.8))
        for row, curves in self._curves(table, "risk"):
            axes.plot(np.arange(1, 101), 100 * np.mean(curves, axis=0), **self.styles[row.label])
        axes.set(title="Risk against coverage on test", xlabel="Coverage (%)", ylabel="Errors among accepted (%)")
        return figure

    def _detection(self, table: Table) -> Figure:
        figure, (roc, *histograms) = self._figure(1, 3, (10, 3.4))
        roc.plot([0, 1], [0, 1], color="0.8")
        for row, curves in self._curves(table, "roc"):
            roc.plot(*np.mean(curves, axis=0), **self.styles[row.label])
        roc.set(title=f"ROC of entropy on {table.test_set}", xlabel="Known rows flagged", ylabel="Unknown rows flagged")
        for axes, side in zip(histograms, ("known", "unknown")):
            for row, curves in self._curves(table, "entropy"):
                shares = np.mean([curve[side] for curve in curves], axis=0)
                axes.stairs(shares, np.linspace(0, 1, len(shares) + 1), **self.styles[row.label])
            axes.set(
                title=f"{side.capitalize()} rows", xlabel="Entropy, as a share of its maximum", ylabel="Share of rows"
            )
        return figure

    def _shifts(self) -> Figure:
        points: dict[str, dict[str, dict[int, Row]]] = {}
        clean = {row.label: row for row in self._rows(self.study.tables[0])}
        for table in self.study.tables:
            for row in self._rows(table) if (shift := shift_of(table.test_set)) else ():
                assert shift
                points.setdefault(shift[0], {}).setdefault(row.label, {0: clean[row.label]})[shift[1]] = row
        columns = [COLUMNS[name] for name in ("accuracy", "ece", "entropy")]
        figure, grid = self._figure(len(points), 3, (10, 0.6 + 2.1 * len(points)))
        for axes, (name, column) in zip(grid, ((name, column) for name in points for column in columns)):
            step = 22.5 if name == "rotate" else 1
            for label, rows in points[name].items():
                severities = sorted(severity for severity in rows if column.name in rows[severity].cells)
                values = [
                    rows[severity].cells[column.name].mean * (100 if column.percent else 1) for severity in severities
                ]
                axes.plot(np.multiply(severities, step), values, marker=".", **self.styles[label])
            axes.set(xlabel="rotate (degrees)" if name == "rotate" else f"{name} (severity)", ylabel=column.heading)
            axes.set_xticks(np.arange(6) * step)
        return figure

    def _per_class(self, table: Table) -> Figure:
        segmentation = self.study.task["segmentation"]
        key, title = ("iou", "IoU") if segmentation else ("accuracy", "Errors")
        rows, classes = self._rows(table), self.study.task["classes"]
        results = [[run.metrics["results"]["test"]["per_class"].values() for run in row.runs] for row in rows]
        values = [
            np.ma.masked_invalid(np.array([[c[key] for c in run] for run in row], float)).mean(0) for row in results
        ]
        shown = np.sort(np.ma.argsort(np.ma.mean(values, axis=0))[:MOST_BARS])
        figure, (axes,) = self._figure(1, 1, (5.5, 1.2 + len(shown) * max(0.22, 0.06 * len(rows))))
        for number, (row, means) in enumerate(zip(rows, values)):
            style, height = self.styles[row.label], 0.8 / len(rows)
            places = np.arange(len(shown)) - 0.4 + height * (number + 0.5)
            lengths = means[shown] if segmentation else 1 - means[shown]
            axes.hlines(places, 0, 100 * lengths, linewidth=max(2.5, 8 / len(rows)), **style)
        axes.set_yticks(range(len(shown)), [shorten(classes[index]) for index in shown])
        worst = f", the {MOST_BARS} worst" if len(classes) > MOST_BARS else ""
        axes.set(title=f"Classes on test{worst}", xlabel=f"{title} (%)", xlim=(0, None), ylim=(len(shown) - 0.5, -0.5))
        return figure

    def _confusion(self, shares: np.ndarray) -> Figure:
        names = [shorten(name) for name in self.study.task["classes"]]
        figure = Figure((3.5 + 0.22 * len(names), 2.6 + 0.22 * len(names)), layout="constrained")
        axes = figure.subplots()
        bar = figure.colorbar(
            axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1), label="Share of the true class"
        )
        bar.set_ticks([0, 0.1, 0.5, 1], labels=["0", "1%", "25%", "100%"])
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2))
        axes.set_yticks(range(len(names)), names)
        axes.set(title="Confusion on test", xlabel="Predicted", ylabel="True")
        return figure

    def _training(self, table: Table) -> Figure:
        figure, grid = self._figure(1, 3, (10, 3))
        figure.suptitle("Methods that share a network share its curves" * (len(self.styles) > 1), fontsize=9)
        titles = {"loss": "Training loss", "val_nll": "NLL on val", "val_accuracy": "Accuracy on val"}
        for axes, (key, title) in zip(grid, titles.items()):
            for row in self._rows(table):
                if curves := [[line[key] for line in run.history] for run in row.runs if run.history]:
                    axes.plot(
                        np.arange(len(curves[0])) + 1, np.mean(curves, axis=0), marker=".", **self.styles[row.label]
                    )
            axes.set(title=title, xlabel="Epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return figure


def shorten(name: str, width: int = 24) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"

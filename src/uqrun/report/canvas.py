"""What the charts share: each row's colour and dashes, and a figure with their legend."""

import math
import textwrap
from collections import Counter
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from uqrun.report.comparison import Table
from uqrun.report.rows import Row

# From Paul Tol's colour-blind-safe schemes.
METHOD_COLORS = {
    "baseline": "#000000",
    "mc_dropout": "#0077BB",
    "mcbn": "#88CCEE",
    "dec": "#CC6677",
    "ensemble": "#117733",
    "swag": "#DDCC77",
    "laplace": "#AA4499",
    "tta": "#44AA99",
    "variational": "#882255",
    "sngp": "#EE8866",
}
OTHER_METHODS_COLOR = "#999933"
DASHES = ["-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (1, 3)), (0, (8, 3)), (0, (4, 4))]
CHARACTERS_PER_INCH = 15
LEGEND_KEY_CHARACTERS = 7  # the width of the line beside a label
LEGEND_LINE_INCHES = 0.2


class Canvas:
    """Rows of one method share a colour, and differ by their dashes."""

    def __init__(self, rows: list[Row]) -> None:
        self._styles: dict[str, dict[str, Any]] = {}
        earlier_rows: Counter[str] = Counter()
        for row in rows:
            self._styles[row.label] = {
                "color": METHOD_COLORS.get(row.method, OTHER_METHODS_COLOR),
                "linestyle": DASHES[earlier_rows[row.method] % len(DASHES)],
            }
            earlier_rows[row.method] += 1

    def style(self, row: Row) -> dict[str, Any]:
        return self._styles[row.label]

    def rows(self, table: Table) -> list[Row]:
        """Those of the table's rows that are drawn."""
        return [row for row in table.rows if row.label in self._styles]

    def curves(self, table: Table, name: str) -> dict[Row, list[Any]]:
        """Each seed's curve, for the rows in which every seed has it."""
        found = {
            row: [run.curves.get(table.test_set, {}).get(name) for run in row.runs]
            for row in self.rows(table)
        }
        return {row: curves for row, curves in found.items() if all(curves)}

    def figure(
        self, width: float, height: float, **subplot_options: Any
    ) -> tuple[Figure, list[Axes]]:
        """In inches. The legend goes below the axes, where it hides nothing."""
        line_characters = CHARACTERS_PER_INCH * width
        labels = [
            textwrap.fill(label, int(line_characters) - 2 * LEGEND_KEY_CHARACTERS)
            for label in self._styles
        ]
        entry_characters = max(map(len, labels)) + LEGEND_KEY_CHARACTERS
        across = max(1, min(len(labels), int(line_characters // entry_characters)))
        label_lines = sum(len(label.splitlines()) for label in labels)
        legend_height = LEGEND_LINE_INCHES * math.ceil(label_lines / across)

        figure = Figure((width, height + legend_height), layout="constrained")
        all_axes = list(figure.subplots(squeeze=False, **subplot_options).flat)
        keys = [Line2D([], [], **style) for style in self._styles.values()]
        figure.legend(keys, labels, loc="outside lower center", ncols=across, frameon=False)
        return figure, all_axes


def shorten(name: str, width: int = 24) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"

"""The comparison as text: for the screen, CSV, Markdown and LaTeX."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from uqrun.report.columns import Column
from uqrun.report.comparison import Cell, Study, Table
from uqrun.report.runs import shift_of

MARKS = {"better": " ▲", "worse": " ▼", "": ""}
LEGEND = (
    "Means over seeds ± half the width of a 95% interval over seeds and images. ▲ is better and ▼ is worse than the "
    "baseline: the paired interval excludes zero. Marks need three seeds, or a shared checkpoint. ECE is biased "
    "upwards, so its interval is only the estimator's spread."
)
Others = list[tuple[Path, str]]


@dataclass
class Sheet:
    """A table as plain strings. `details` gives each cell's difference from the baseline."""

    title: str
    header: list[str]
    rows: list[list[str]]
    details: list[list[str]]
    text_columns: int


def _shown(cell: Cell | None, column: Column) -> tuple[str, str]:
    if cell is None:
        return "-", ""
    spread = f" ± {column.show((cell.interval[1] - cell.interval[0]) / 2)}" if cell.interval else ""
    detail = "" if cell.difference is None else column.show(cell.difference, "+")
    if cell.difference_interval:
        detail += " [{},\N{NO-BREAK SPACE}{}]".format(*(column.show(bound, "+") for bound in cell.difference_interval))
    return column.show(cell.mean) + spread + MARKS[cell.verdict], detail


def sheet(study: Study, table: Table) -> Sheet:
    columns, with_costs = table.columns, table.test_set == "test"
    several = len({row.baseline for row in table.rows if row.baseline}) > 1
    header = ["Method", *["Against"] * several, "Seeds", *(column.heading for column in columns)]
    rows, details = [], []
    for row in table.rows:
        start = [row.label, *[row.baseline.label if row.baseline else ""] * several, str(len(row.by_seed))]
        shown = [_shown(row.cells.get(column.name), column) for column in columns]
        costs = [form.format(cost) for form, cost in zip(("{:.0f}", "{:.1f}", "{:,.0f}"), row.costs)] * with_costs
        rows.append([*start, *(text for text, _ in shown), *costs])
        details.append([*[""] * len(start), *(detail for _, detail in shown), *[""] * len(costs)])
    header += ["Train (s)", "Test (s)", "Parameters"] * with_costs
    return Sheet(f"{study.title}: {table.test_set}", header, rows, details, 1 + several)


def sheets(study: Study) -> list[Sheet]:
    """Shifted sets are left to the figures and the CSV file."""
    return [sheet(study, table) for table in study.tables if not shift_of(table.test_set)]


def csv_rows(studies: list[Study]) -> Iterator[list[object]]:
    """Every metric on every set, one to a line, as fractions."""
    yield [
        *("study", "set", "method", "seeds", "metric", "mean", "low", "high", "baseline", "difference"),
        *("difference_low", "difference_high", "verdict", "train_s", "test_s", "parameters"),
    ]
    for study in studies:
        for row in (row for table in study.tables for row in table.rows):
            start, costs = [study.title, row.test_set, row.label, len(row.by_seed)], row.costs
            for name, cell in row.cells.items():
                own = [name, cell.mean, *(cell.interval or (None, None)), row.baseline and row.baseline.label]
                yield [*start, *own, cell.difference, *(cell.difference_interval or (None, None)), cell.verdict, *costs]


def _markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(str(text).split()))


def markdown(all_sheets: list[Sheet], others: Others) -> str:
    lines = []
    for one in all_sheets:
        rule = ["---" if number < one.text_columns else "---:" for number in range(len(one.header))]
        rows = (f"| {' | '.join(map(_markdown, row))} |" for row in (one.header, rule, *one.rows))
        lines += [f"## {_markdown(one.title)}", "", *rows, ""]
    lines += [LEGEND, ""]
    if others:
        lines += ["## Runs that are not counted", "", *(f"- {_markdown(a)}: {_markdown(b)}" for a, b in others), ""]
    return "\n".join(lines)


LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "▲": r"$\bigtriangleup$",
    "▼": r"$\bigtriangledown$",
}


def latex(all_sheets: list[Sheet]) -> str:
    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX))

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for one in all_sheets:
        header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (one.header, *one.rows))
        alignment = "l" * one.text_columns + "r" * (len(one.header) - one.text_columns)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{escaped(one.title)}. {escaped(LEGEND)}}}"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        lines += [r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines)

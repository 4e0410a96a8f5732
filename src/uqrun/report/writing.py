"""Printing a comparison, and writing its files."""

import base64
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
from PIL import Image

from uqrun.report import markup
from uqrun.report.comparison import Study, compare
from uqrun.report.runs import Run, Uncounted
from uqrun.report.tables import LEGEND, TextTable, csv_lines, text_tables
from uqrun.report.terminal import print_table
from uqrun.storage.files import write_csv, write_text

WIDE_PIXELS = 900  # a wider plot gets a line of the page to itself


@dataclass(frozen=True)
class EmbeddedPlot:
    name: str
    is_wide: bool
    base64: str


@dataclass(frozen=True)
class Section:
    """A study's part of the page."""

    study: Study
    tables: list[TextTable]
    plots: list[EmbeddedPlot]


def write_report(runs: list[Run], uncounted: list[Uncounted], out: Path, plot_format: str) -> None:
    """`plot_format` is png, pdf or none."""
    studies = compare(runs)
    uncounted = uncounted + _superseded(runs, studies)
    tables_by_study = [text_tables(study) for study in studies]
    all_tables = [table for tables in tables_by_study for table in tables]
    _print(all_tables, uncounted)

    write_csv(out / "report.csv", csv_lines(studies))
    write_text(out / "report.md", markup.markdown(all_tables, uncounted))
    write_text(out / "report.tex", markup.latex(all_tables))
    sections = []
    for number, (study, tables) in enumerate(zip(studies, tables_by_study), start=1):
        plots = _draw(study, out / "figures" / str(number), plot_format)
        sections.append(Section(study, tables, plots))
    source = (files("uqrun.report") / "page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True)
    page = template.render(sections=sections, uncounted=uncounted, legend=LEGEND)
    write_text(out / "report.html", page)
    print(f"\nReport: {out / 'report.html'}")


def _superseded(runs: list[Run], studies: list[Study]) -> list[Uncounted]:
    rows = [row for study in studies for table in study.tables for row in table.rows]
    counted = {run for row in rows for run in row.runs}
    reason = "a later run has the same settings and checkpoints"
    return [Uncounted(run.folder, reason) for run in runs if run not in counted]


def _print(tables: list[TextTable], uncounted: list[Uncounted]) -> None:
    for table in tables:
        print_table(table.title, table.header, table.lines, text_columns=table.text_columns)
    print(f"\n{LEGEND}")
    for run in uncounted:
        print(f"Not counted: {run}")


def _draw(study: Study, folder: Path, plot_format: str) -> list[EmbeddedPlot]:
    """The narrow plots come first."""
    if plot_format == "none":
        return []
    from uqrun.report.plots import draw_all  # matplotlib is slow to import

    plots = []
    for path in draw_all(study, folder, pdf=plot_format == "pdf"):
        with Image.open(path) as image:
            is_wide = image.width > WIDE_PIXELS
        plots.append(EmbeddedPlot(path.stem, is_wide, base64.b64encode(path.read_bytes()).decode()))
    return sorted(plots, key=lambda plot: plot.is_wide)

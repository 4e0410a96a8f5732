"""Printing a comparison, and writing its files."""

import base64
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
from PIL import Image

from uqrun.errors import listed
from uqrun.report import markup
from uqrun.report.choices import Choices
from uqrun.report.comparison import Study, compare
from uqrun.report.findings import findings
from uqrun.report.runs import Run, Uncounted
from uqrun.report.tables import LEGEND, TextTable, csv_lines, text_tables
from uqrun.report.terminal import print_table
from uqrun.storage.files import write_csv, write_text
lazy from uqrun.report.plots import draw_all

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
    findings: list[str]
    tables: list[TextTable]
    plots: list[EmbeddedPlot]


def write_report(
    runs: list[Run],
    uncounted: list[Uncounted],
    out: Path,
    plot_format: str,
    choices: Choices | None = None,
) -> None:
    """`plot_format` is png, pdf or none."""
    choices = choices or Choices()
    studies = compare(runs)
    choices.check(studies)
    choices.rename(studies)
    uncounted = uncounted + _superseded(runs, studies)
    sections = [
        Section(study, findings(study, choices.scores), text_tables(study, choices), plots=[])
        for study in studies
    ]
    opening = {section.study.title: section.findings for section in sections}
    all_tables = [table for section in sections for table in section.tables]
    _print(opening, all_tables, uncounted)

    write_csv(out / "report.csv", csv_lines(studies))
    write_text(out / "report.md", markup.markdown(opening, all_tables, uncounted))
    write_text(out / "report.tex", markup.latex(all_tables))
    for number, section in enumerate(sections, start=1):
        section.plots.extend(_draw(section.study, out / "figures" / str(number), plot_format))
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


def _print(
    opening: dict[str, list[str]], tables: list[TextTable], uncounted: list[Uncounted]
) -> None:
    for table in tables:
        print_table(table.title, table.header, table.lines, text_columns=table.text_columns)
    print(f"\n{LEGEND}")
    for title, sentences in opening.items():  # on a terminal, the end is what is seen first
        print(listed(f"\n{title}", sentences))
    for run in uncounted:
        print(f"Not counted: {run}")


def _draw(study: Study, folder: Path, plot_format: str) -> list[EmbeddedPlot]:
    """The narrow plots come first."""
    if plot_format == "none":
        return []
    plots = []
    for path in draw_all(study, folder, pdf=plot_format == "pdf"):
        with Image.open(path) as image:
            is_wide = image.width > WIDE_PIXELS
        plots.append(EmbeddedPlot(path.stem, is_wide, base64.b64encode(path.read_bytes()).decode()))
    return sorted(plots, key=lambda plot: plot.is_wide)

"""The `uqrun-report` command."""

import argparse
import base64
from importlib.resources import files
from pathlib import Path

import jinja2
from PIL import Image

from uqrun.errors import Refusal
from uqrun.files import write_bytes, write_csv
from uqrun.report import runs as finder
from uqrun.report import tables
from uqrun.report.comparison import Study, compare
from uqrun.report.runs import Run
from uqrun.report.terminal import print_table


def write_report(runs: list[Run], others: tables.Others, out: Path, figures: str) -> None:
    """Print the comparison, and write its files. `figures` is png, pdf or none."""
    studies = compare(runs)
    counted = {run for study in studies for table in study.tables for row in table.rows for run in row.runs}
    others = others + [(run.folder, "a later run has the same settings and seed") for run in runs if run not in counted]
    sheets = [tables.sheets(study) for study in studies]
    every = [sheet for group in sheets for sheet in group]
    for sheet in every:
        print_table(sheet.title, sheet.header, sheet.rows, sheet.text_columns)
    print(f"\n{tables.LEGEND}\n", *(f"Not counted: {folder}: {fate}\n" for folder, fate in others), sep="", end="")
    write_csv(out / "report.csv", tables.csv_rows(studies))
    drawn = [_figures(study, out / "figures" / str(number), figures) for number, study in enumerate(studies, 1)]
    template = jinja2.Template((files("uqrun.report") / "page.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(studies=zip(studies, sheets, drawn), others=others, legend=tables.LEGEND)
    for suffix, text in {"md": tables.markdown(every, others), "tex": tables.latex(every), "html": page}.items():
        write_bytes(out / f"report.{suffix}", text.encode(errors="backslashreplace"))
    print(f"\nReport: {out / 'report.html'}")


def _figures(study: Study, folder: Path, kind: str) -> list[tuple[str, bool, str]]:
    """Each figure's name, whether it is wide, and its bytes for the page."""
    if kind == "none":
        return []
    from uqrun.report.figures import draw

    drawn = []
    for path in draw(study, folder, pdf=kind == "pdf"):
        with Image.open(path) as image:
            drawn.append((path.stem, image.width > 900, base64.b64encode(path.read_bytes()).decode()))
    return sorted(drawn, key=lambda figure: figure[1])


def main() -> None:
    parser = argparse.ArgumentParser("uqrun-report", description="Compare the runs under some folders.")
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="run folders, or folders that hold them")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="for report.html, .csv, .md and .tex")
    parser.add_argument("--figures", choices=["png", "pdf", "none"], default="png", help="pdf writes both formats")
    args = parser.parse_args()
    try:
        runs, others = finder.find(args.paths)
        if not runs:
            fates = (f"{folder}: {fate}" for folder, fate in others)
            raise Refusal("\n  ".join([f"There is no finished run under {', '.join(map(str, args.paths))}.", *fates]))
        write_report(runs, others, args.out, args.figures)
    except (Refusal, OSError) as error:
        raise SystemExit(f"Error: {error}") from None

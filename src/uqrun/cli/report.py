"""The `uqrun-report` command."""

import argparse
from pathlib import Path
from typing import Any

from uqrun.cli.plain_errors import without_tracebacks
from uqrun.errors import Refusal, listed
from uqrun.report.choices import Choices
from uqrun.report.runs import find_runs
from uqrun.report.writing import write_report


def main() -> None:
    parser = argparse.ArgumentParser(
        "uqrun-report", description="Compare the runs under some folders."
    )
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="run folders, or folders that hold them"
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="for report.html, .csv, .md and .tex"
    )
    parser.add_argument(
        "--figures",
        choices=["png", "pdf", "none"],
        default="png",
        help="the format of the plots; pdf writes PNG files too",
    )
    names: Any = {"type": lambda text: [name.strip() for name in text.split(",")], "metavar": "A,B"}
    parser.add_argument("--metrics", help="the tables' columns, such as miou,ece,aupr", **names)
    parser.add_argument("--scores", help="those that the tables of unknowns show", **names)
    parser.add_argument("--by-class", help="tables by class, such as iou,recall", **names)
    parser.add_argument(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("ROW", "NAME"),
        help="another name for a row; give it once for each",
    )
    args = parser.parse_args()
    with without_tracebacks():
        runs, uncounted = find_runs(args.paths)
        if not runs:
            heading = f"There is no finished run under {', '.join(map(str, args.paths))}."
            raise Refusal(listed(heading, map(str, uncounted)))
        choices = Choices(
            metrics=args.metrics, scores=args.scores, by_class=args.by_class, names=dict(args.name)
        )
        write_report(runs, uncounted, args.out, args.figures, choices)

"""The `uqrun-report` command."""

import argparse
from pathlib import Path

from uqrun.cli.plain_errors import without_tracebacks
from uqrun.errors import Refusal, listed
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
    args = parser.parse_args()
    with without_tracebacks():
        runs, uncounted = find_runs(args.paths)
        if not runs:
            heading = f"There is no finished run under {', '.join(map(str, args.paths))}."
            raise Refusal(listed(heading, map(str, uncounted)))
        write_report(runs, uncounted, args.out, plot_format=args.figures)

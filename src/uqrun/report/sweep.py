"""The end of a sweep: one table of its jobs, summary.json, and the report."""

import shlex
from pathlib import Path
from typing import Any

from uqrun import run_folder
from uqrun.files import read_json, write_json
from uqrun.report.cli import write_report
from uqrun.report.columns import COLUMNS
from uqrun.report.runs import Run, fate
from uqrun.report.terminal import print_table

SHOWN = [COLUMNS[name] for name in ("accuracy", "miou", "nll", "ece")]
FORMATS = {True: "png", False: "none", "pdf": "pdf"}


def summarise(folder: Path, launch: str) -> str | None:
    """Returns a message that lists the failures, if there were any."""
    jobs: list[dict[str, Any]] = []
    runs = []
    for path in sorted(folder.rglob(run_folder.STATUS), key=lambda path: (len(str(path)), path)):
        status = read_json(path)
        if status.pop("launch", None) != launch:  # the folder may have served an earlier sweep
            continue
        jobs.append({"folder": path.parent.relative_to(folder).as_posix(), **status, "test": {}})
        if status["state"] == "finished" and (path.parent / run_folder.METRICS).exists():
            runs.append(Run(path.parent, run_folder.read_metrics(path.parent)))
            jobs[-1]["test"] = {column.name: runs[-1].metrics["results"]["test"][column.name] for column in SHOWN}
    if not jobs:
        return None
    failed = [job for job in jobs if job["state"] != "finished"]
    write_json(folder / "summary.json", {"finished": len(jobs) - len(failed), "failed": len(failed), "jobs": jobs})
    common = set.intersection(*(set(job["overrides"]) for job in jobs))
    rows = [
        [job["folder"], " ".join(word for word in job["overrides"] if word not in common), job["state"]]
        + [column.show(job["test"].get(column.name)) for column in SHOWN]
        for job in jobs
    ]
    print_table(f"Sweep {folder}", ["Job", "Overrides", "State", *(column.heading for column in SHOWN)], rows, 3)
    if any(job["state"] in ("running", "interrupted") for job in jobs):
        print(f"\nOnce all jobs have ended: {report_command(folder)}")
    elif runs:
        wanted = runs[0].metrics["config"]["figures"]
        write_report(runs, [(folder / job["folder"], fate(job)) for job in failed], folder / "report", FORMATS[wanted])
    causes = (f"{folder / job['folder']}: {fate(job)}" for job in failed)
    return "\n  ".join([f"{len(failed)} of {len(jobs)} jobs did not finish:", *causes]) if failed else None


def report_command(folder: Path) -> str:
    return shlex.join(["uqrun-report", str(folder), "--out", str(folder / "report")])

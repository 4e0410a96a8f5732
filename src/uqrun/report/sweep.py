"""The end of a sweep: one table of its jobs, summary.json, and the report."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uqrun.errors import listed
from uqrun.report.columns import column
from uqrun.report.runs import Run, Uncounted
from uqrun.report.terminal import print_table
from uqrun.report.writing import write_report
from uqrun.storage import run_folder
from uqrun.storage.files import read_json, write_json

SHOWN = [column(name) for name in ("accuracy", "miou", "nll", "ece")]
PLOT_FORMATS = {True: "png", False: "none", "pdf": "pdf"}  # by the setting `figures`


@dataclass(frozen=True)
class SweepJob:
    name: str
    folder: Path
    status: dict[str, Any]
    run: Run | None

    @property
    def state(self) -> str:
        return self.status["state"]

    @property
    def on_test(self) -> dict[str, float]:
        if not self.run:
            return {}
        return {metric.name: self.run.results["test"][metric.name] for metric in SHOWN}


def summarise(folder: Path, launch: str) -> str | None:
    """Returns a message that lists the failures, if there were any."""
    jobs = _jobs_of(folder, launch)
    if not jobs:
        return None
    runs = [job.run for job in jobs if job.run]
    unfinished = [job for job in jobs if job.state != "finished"]
    failures = [Uncounted.from_status(job.folder, job.status) for job in unfinished]
    summary = {
        "finished": len(jobs) - len(failures),
        "failed": len(failures),
        "jobs": [{"folder": job.name, **job.status, "test": job.on_test} for job in jobs],
    }
    write_json(folder / "summary.json", summary)
    _print_jobs(folder, jobs)

    if any(job.state in ("running", "interrupted") for job in jobs):
        print(f"\nOnce all jobs have ended: {report_command(folder)}")
    elif runs:
        plot_format = PLOT_FORMATS[runs[0].metrics["config"]["figures"]]
        write_report(runs, failures, folder / "report", plot_format)
    if not failures:
        return None
    return listed(f"{len(failures)} of {len(jobs)} jobs did not finish:", map(str, failures))


def report_command(folder: Path) -> str:
    return shlex.join(["uqrun-report", str(folder), "--out", str(folder / "report")])


def _jobs_of(sweep: Path, launch: str) -> list[SweepJob]:
    folders = [path.parent for path in sweep.rglob(run_folder.STATUS)]
    folders = [
        folder for folder in folders if run_folder.EARLIER not in folder.relative_to(sweep).parts
    ]
    folders.sort(key=lambda folder: (len(str(folder)), folder))  # so that 9 comes before 10
    jobs = []
    for folder in folders:
        status = read_json(folder / run_folder.STATUS)
        if status.pop("launch", None) != launch:  # the folder may have served an earlier sweep
            continue
        run = None
        if status["state"] == "finished" and (folder / run_folder.METRICS).exists():
            run = Run(folder, run_folder.read_metrics(folder))
        if folder.name == run_folder.PENDING:  # the job left an earlier run's folder as it was
            folder = folder.parent
        jobs.append(SweepJob(folder.relative_to(sweep).as_posix(), folder, status, run))
    return jobs


def _print_jobs(folder: Path, jobs: list[SweepJob]) -> None:
    common = set.intersection(*(set(job.status["overrides"]) for job in jobs))
    has_masks = any(job.run.task.segmentation for job in jobs if job.run)
    shown = [metric for metric in SHOWN if has_masks or metric.name != "miou"]
    lines = []
    for job in jobs:
        own_overrides = " ".join(word for word in job.status["overrides"] if word not in common)
        values = [metric.show(job.on_test.get(metric.name)) for metric in shown]
        lines.append([job.name, own_overrides, job.state, *values])
    header = ["Job", "Overrides", "State", *(metric.heading for metric in shown)]
    print_table(f"Sweep {folder}", header, lines, text_columns=3)

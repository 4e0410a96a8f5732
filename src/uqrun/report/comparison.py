"""Sorting runs into studies that may share a ranking, with a table for each test set."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uqrun.core.roles import Role
from uqrun.core.task import Task
from uqrun.report.columns import Column, column
from uqrun.report.labels import label_runs, training_data_of
from uqrun.report.rows import Row
from uqrun.report.runs import Run
from uqrun.storage.files import digest


@dataclass
class Table:
    test_set: str
    rows: list[Row]

    @property
    def role(self) -> Role:
        return self.rows[0].first_run.role(self.test_set)

    def columns(self, names: list[str]) -> list[Column]:
        """Those of them that any row has. Labels have no mIoU."""
        present = [name for name in names if any(name in row.cells for row in self.rows)]
        has_masks = self.rows[0].first_run.task.segmentation
        return [column(name) for name in present if has_masks or name != "miou"]


@dataclass
class Study:
    """Runs with the same test data and conventions."""

    title: str
    dataset: str
    task: Task
    tables: list[Table]

    @property
    def main_table(self) -> Table:
        return next(table for table in self.tables if table.role.kind == "main")


def compare(runs: list[Run]) -> list[Study]:
    """Where two runs have the same settings and network, the later one in the list counts."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        conventions = dict(run.metrics["conventions"])
        conventions.pop("masks", None)  # a setting of one method, which changes no definition
        groups[digest(_identity(run.results["test"]), conventions)].append(run)
    return [_study(key, group) for key, group in groups.items()]


def _identity(result: dict[str, Any]) -> str:
    """Resamples are paired only if the same images are in the same groups."""
    return digest(result["fingerprint"], result["groups"])


def _study(key: str, runs: list[Run]) -> Study:
    rows_by_set: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for run, label in zip(runs, label_runs(runs)):
        training_data = training_data_of(run, runs)
        for test_set, result in run.results.items():
            rows = rows_by_set[test_set, _identity(result)]
            row = rows.setdefault(label, Row(label, test_set, training_data))
            row.add(run)

    tables = []
    for (test_set, _), rows in rows_by_set.items():
        _choose_baselines(list(rows.values()))
        baselines_first = sorted(
            rows.values(), key=lambda row: (row.method != "baseline", row.label)
        )
        tables.append(Table(test_set, baselines_first))

    first = runs[0]
    dataset = first.metrics["choices"]["dataset"]
    if first.dataset_root:
        dataset += f" {Path(first.dataset_root).name}"
    images = first.results["test"]["images"]
    height, width = first.task.size
    title = f"{dataset}, {images:,} images at {height}x{width} ({key[:6]})"
    return Study(title, f"{dataset} ({key[:6]})", first.task, tables)


def _choose_baselines(rows: list[Row]) -> None:
    """Each row gets the baseline whose settings are nearest, and an uncalibrated one if it can."""
    baselines = [row for row in rows if row.method == "baseline"]
    uncalibrated = [row for row in baselines if row.first_run.settings["calibration"] == "none"]
    candidates = uncalibrated or baselines
    if not candidates:
        return
    for row in rows:
        distances = [_distance(row, candidate) for candidate in candidates]
        nearest = candidates[distances.index(min(distances))]
        if nearest is not row:
            row.baseline = nearest


def _distance(one: Row, other: Row) -> tuple[bool, int, bool]:
    """Other training data is further than any setting. Among equals, the same code is nearer."""
    ours = one.first_run
    theirs = other.first_run
    return (
        one.training_data != other.training_data,
        len(ours.settings.items() ^ theirs.settings.items()),
        ours.origin.training_code != theirs.origin.training_code,
    )

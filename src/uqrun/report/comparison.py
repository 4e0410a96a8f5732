"""Runs, sorted into studies that may share a ranking, rows that differ only by seed, and a table for each test set."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from uqrun.files import digest
from uqrun.report import intervals
from uqrun.report.columns import COLUMNS, Column, figures_of, headline
from uqrun.report.runs import Run

Interval = tuple[float, float]
UNREMARKABLE = {("calibration", "none"), ("conformal", "none"), ("weights", "null"), ("member", "0")}


@dataclass
class Cell:
    mean: float
    interval: Interval | None = None
    difference: float | None = None
    difference_interval: Interval | None = None
    verdict: str = ""


@dataclass(eq=False)
class Row:
    """One configuration on one test set, with a run for each seed."""

    label: str
    test_set: str
    by_seed: dict[int, Run] = field(default_factory=dict)
    baseline: "Row | None" = None

    @property
    def runs(self) -> list[Run]:
        return [self.by_seed[seed] for seed in sorted(self.by_seed)]

    @property
    def costs(self) -> list[float]:
        return np.mean([run.costs for run in self.runs], axis=0).tolist()

    @cached_property
    def _values(self) -> dict[str, list[float]]:
        """The metrics that every seed defines."""
        figures = [figures_of(run.metrics["results"][self.test_set]) for run in self.runs]
        return {name: [one[name] for one in figures] for name in COLUMNS if all(name in one for one in figures)}

    def _replicates(self, names: list[str], stream: int = 0) -> np.ndarray | None:
        tables = [run.resamples[self.test_set] for run in self.runs if self.test_set in run.resamples]
        if len(tables) < len(self.by_seed) or not names:
            return None
        values = np.array([self._values[name] for name in names]).T
        return intervals.of_mean(values, np.array([[table[name] for name in names] for table in tables]), stream)

    @cached_property
    def cells(self) -> dict[str, Cell]:
        cells = {name: Cell(sum(values) / len(values)) for name, values in self._values.items()}
        if (own := self._replicates(list(cells))) is not None:
            for cell, interval in zip(cells.values(), _intervals(own)):
                cell.interval = interval
        if self.baseline:
            self._compare(cells, self.baseline)
        return cells

    def _compare(self, cells: dict[str, Cell], baseline: "Row") -> None:
        names, paired = (
            [name for name in cells if name in baseline.cells],
            self.by_seed.keys() == baseline.by_seed.keys(),
        )
        for name in names:
            cells[name].difference = cells[name].mean - baseline.cells[name].mean
        ours, theirs = self._replicates(names), baseline._replicates(names, stream=not paired)
        if ours is None or theirs is None:
            return
        # With one network on both sides, training's luck cannot explain a difference.
        shared = paired and all(_keys(run) == _keys(baseline.by_seed[seed]) for seed, run in self.by_seed.items())
        enough = shared or min(len(self.by_seed), len(baseline.by_seed)) >= 3
        # Rounding can move a row over a bin's edge, and so a rank metric, between predictions that are the same.
        alike = all(abs(cells[name].difference or 0) < intervals.NOISE for name in {"nll", "entropy"} & set(names))
        for name, interval in zip(names, _intervals(ours - theirs)):
            cells[name].difference_interval = interval
            if interval and enough and (not alike or name.startswith("conformal.")):
                cells[name].verdict = intervals.verdict(*interval, COLUMNS[name].better)


def _intervals(replicates: np.ndarray) -> list[Interval | None]:
    return [(low, high) if np.isfinite(low) else None for low, high in intervals.bounds(replicates).tolist()]


def _keys(run: Run) -> set[str]:
    return {checkpoint["key"] for checkpoint in run.metrics["checkpoints"]}


@dataclass
class Table:
    test_set: str
    rows: list[Row]

    @property
    def columns(self) -> list[Column]:
        wanted = headline(self.rows[0].runs[0].task["segmentation"])
        return [column for column in wanted if any(column.name in row.cells for row in self.rows)]


@dataclass
class Study:
    """Runs with the same test data and conventions. The first table is that of `test`."""

    title: str
    tables: list[Table]

    @property
    def task(self) -> dict:
        return self.tables[0].rows[0].runs[0].task


def compare(runs: list[Run]) -> list[Study]:
    """Where two runs have the same settings and seed, the later one in the list counts."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        # The kind of masks is a setting of one method, and changes no definition.
        conventions = {name: value for name, value in run.metrics["conventions"].items() if name != "masks"}
        groups[digest(run.metrics["results"]["test"]["fingerprint"], conventions)].append(run)
    return [_study(key, group) for key, group in groups.items()]


def _study(key: str, runs: list[Run]) -> Study:
    tables: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for run, label in zip(runs, _labels(runs)):
        for name, result in run.metrics["results"].items():
            rows = tables[name, result["fingerprint"]]
            rows.setdefault(label, Row(label, name)).by_seed[run.seed] = run
    for rows in tables.values():
        baselines = [row for row in rows.values() if row.runs[0].method == "baseline"]
        baselines = [row for row in baselines if row.runs[0].settings["calibration"] == "none"] or baselines
        for row in rows.values() if baselines else ():
            own = row.runs[0].settings.items()
            nearest = min(baselines, key=lambda other: len(own ^ other.runs[0].settings.items()))
            row.baseline = None if nearest is row else nearest
    metrics = runs[0].metrics
    test, (height, width) = metrics["results"]["test"], metrics["conventions"]["resolution"]
    title = f"{metrics['choices']['dataset']}, {test['images']:,} images at {height}x{width} ({key[:6]})"
    return Study(title, [Table(name, sorted(rows.values(), key=_order)) for (name, _), rows in tables.items()])


def _order(row: Row) -> tuple[bool, str]:
    return row.runs[0].method != "baseline", row.label


def _labels(runs: list[Run]) -> list[str]:
    """The method and the settings that differ. A group's own settings are compared within one option of it."""

    def scope(run: Run, key: str) -> tuple[str, str]:
        return key, run.settings.get(key.partition(".")[0], "") if "." in key else ""

    keys = {key for run in runs for key in run.settings}
    seen: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for run in runs:
        for key in keys - ({"loss"} if run.method == run.settings["loss"] else set()):  # method=dec brings its loss
            seen[scope(run, key)].add(run.settings.get(key))

    def label(run: Run) -> str:
        differing = [
            f"{key}={value}"
            for key, value in run.settings.items()
            if len(seen[scope(run, key)]) > 1 and key != "method" and (key, value) not in UNREMARKABLE
        ]
        return " ".join([run.method, *differing])

    return [label(run) for run in runs]

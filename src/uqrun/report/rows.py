"""A table's row: one configuration on one test set, over its seeds and against a baseline."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from uqrun.report import intervals
from uqrun.report.columns import column, columns_for, metric_values
from uqrun.report.intervals import Interval
from uqrun.report.labels import UNKNOWN_DATA
from uqrun.report.runs import Costs, Run

SEEDS_FOR_A_MARK = 3


@dataclass
class Cell:
    mean: float
    interval: Interval | None = None
    difference: float | None = None  # from the baseline
    difference_interval: Interval | None = None
    verdict: str = ""


@dataclass(eq=False)
class Row:
    label: str
    test_set: str
    training_data: str
    by_networks: dict[frozenset[str], Run] = field(default_factory=dict)
    baseline: "Row | None" = None

    def add(self, run: Run) -> None:
        """A network counts once, and so does a recipe that was trained twice under one seed."""
        self.by_networks = {
            networks: other
            for networks, other in self.by_networks.items()
            if other.keys != run.keys
        }
        self.by_networks[run.networks] = run

    @property
    def runs(self) -> list[Run]:
        return sorted(self.by_networks.values(), key=lambda run: (run.seed, min(run.networks)))

    @property
    def seeds(self) -> list[int]:
        return [run.seed for run in self.runs]

    @property
    def first_run(self) -> Run:
        return self.runs[0]

    @property
    def method(self) -> str:
        return self.first_run.method

    @property
    def costs(self) -> Costs:
        return Costs(*np.mean([run.costs for run in self.runs], axis=0).tolist())

    @cached_property
    def cells(self) -> dict[str, Cell]:
        cells = {name: Cell(sum(values) / len(values)) for name, values in self._values.items()}
        resampled = self._resampled(cells)
        replicates = self._replicates(list(resampled), stream=0)
        if replicates is not None:
            found = intervals.percentile_intervals(replicates)
            for cell, interval in zip(resampled.values(), found):
                cell.interval = interval
        if self.baseline:
            shared = {name: cell for name, cell in cells.items() if name in self.baseline.cells}
            self._compare(shared, self.baseline)
        return cells

    @cached_property
    def _values(self) -> dict[str, list[float]]:
        """The metrics that every seed defines, with each seed's value."""
        by_seed = [metric_values(run.results[self.test_set]) for run in self.runs]
        names = [listed.name for listed in columns_for(by_seed[0])]
        return {
            name: [values[name] for values in by_seed]
            for name in names
            if all(name in values for values in by_seed)
        }

    def _resampled(self, cells: dict[str, Cell]) -> dict[str, Cell]:
        """Those that have replicates, as a user's own metrics and a threshold do not."""
        tables = [run.resamples.get(self.test_set) for run in self.runs]
        names = [() if table is None else table.dtype.names or () for table in tables]
        in_all = set(cells).intersection(*names)
        return {name: cell for name, cell in cells.items() if name in in_all}

    def _replicates(self, names: list[str], stream: int) -> np.ndarray | None:
        if not names:
            return None
        values = np.array([self._values[name] for name in names]).T
        tables = [run.resamples[self.test_set] for run in self.runs]
        replicates = np.array([[table[name] for name in names] for table in tables])
        return intervals.replicates_of_mean(values, replicates, stream)

    def _compare(self, cells: dict[str, Cell], baseline: "Row") -> None:
        for name, cell in cells.items():
            cell.difference = cell.mean - baseline.cells[name].mean
        cells = baseline._resampled(self._resampled(cells))
        same_seeds = self.seeds == baseline.seeds
        ours = self._replicates(list(cells), stream=0)
        theirs = baseline._replicates(list(cells), stream=0 if same_seeds else 1)
        if ours is None or theirs is None:
            return

        may_mark = self._may_be_marked_against(baseline)
        same_predictions = _differ_only_by_rounding(cells)
        differences = intervals.percentile_intervals(ours - theirs)
        for (name, cell), interval in zip(cells.items(), differences):
            cell.difference_interval = interval
            can_differ = not same_predictions or name.startswith("conformal.")
            if interval and may_mark and can_differ:
                cell.verdict = intervals.verdict(interval, column(name).better)

    def _may_be_marked_against(self, other: "Row") -> bool:
        """Not where the luck of training, or other training data, could explain a difference."""
        if self.by_networks.keys() == other.by_networks.keys():
            return True
        same_data = self.training_data == other.training_data != UNKNOWN_DATA
        return same_data and min(len(self.runs), len(other.runs)) >= SEEDS_FOR_A_MARK


def _differ_only_by_rounding(cells: dict[str, Cell]) -> bool:
    """Rounding can move a prediction over a bin's edge, and so change a metric that ranks."""
    smooth = [cells[name] for name in ("nll", "entropy") if name in cells]
    return all(abs(cell.difference or 0) < intervals.ROUNDING for cell in smooth)

"""A table's row: one configuration on one test set, over its seeds and against a baseline."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from uqrun.report import intervals
from uqrun.report.columns import class_values, column, columns_for, metric_values
from uqrun.report.intervals import Interval
from uqrun.report.labels import UNKNOWN_DATA
from uqrun.report.runs import Costs, Run

SEEDS_FOR_A_MARK = 3
PROPORTIONS = {"accuracy", "mean_accuracy", "precision", "iou", "f1"}
NOT_OF_THE_PROBABILITIES = ("conformal.", "abstention.", "flagged.", "detection.")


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
    baseline: Row | None = None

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
        names = list(self._values)
        cells = {name: Cell(self._mean(name)) for name in names}
        if self.baseline:
            shared = [name for name in names if name in self.baseline._values]
            cells |= self.against(self.baseline, shared)
        resampled = self._resampled(names)
        if resampled:
            found = intervals.percentile_intervals(self._replicates(resampled, stream=0))
            for name, interval in zip(resampled, found):
                cells[name].interval = interval and self._widened(name, interval)
        return cells

    def against(self, other: Row, names: list[str]) -> dict[str, Cell]:
        """These metrics, with their differences from the other row's."""
        cells = {
            name: Cell(self._mean(name), difference=self._mean(name) - other._mean(name))
            for name in names
        }
        resampled = other._resampled(self._resampled(names))
        if not resampled:
            return cells
        ours = self._replicates(resampled, stream=0)
        theirs = other._replicates(resampled, stream=0 if self.seeds == other.seeds else 1)
        may_mark = self.may_be_marked_against(other)
        same_predictions = self._differs_only_by_rounding(other)
        for name, interval in zip(resampled, intervals.percentile_intervals(ours - theirs)):
            cell = cells[name]
            cell.difference_interval = interval
            can_differ = not same_predictions or name.startswith(NOT_OF_THE_PROBABILITIES)
            if interval and may_mark and can_differ:
                metric = column(name)
                cell.verdict = intervals.verdict(interval, metric.better)
                if cell.verdict and metric.is_negligible(cell.difference or 0, other._mean(name)):
                    cell.verdict = "negligible"
        return cells

    def may_be_marked_against(self, other: Row) -> bool:
        """Not where the luck of training, or other training data, could explain a difference."""
        if self.by_networks.keys() == other.by_networks.keys():
            return True
        same_data = self.training_data == other.training_data != UNKNOWN_DATA
        return same_data and min(len(self.runs), len(other.runs)) >= SEEDS_FOR_A_MARK

    @cached_property
    def _values(self) -> dict[str, list[float]]:
        """The metrics that every seed defines, with each seed's value."""
        by_seed = [metric_values(run.results[self.test_set]) for run in self.runs]
        if not self.first_run.role(self.test_set).is_shifted:
            for values, run in zip(by_seed, self.runs):
                values |= class_values(run.results[self.test_set])
        names = [listed.name for listed in columns_for(by_seed[0])]
        return {
            name: [values[name] for values in by_seed]
            for name in names
            if all(name in values for values in by_seed)
        }

    def _mean(self, name: str) -> float:
        if name == "abstention.promised":  # only the largest holds for every seed
            return max(self._values[name])
        return sum(self._values[name]) / len(self._values[name])

    def _resampled(self, names: list[str]) -> list[str]:
        """Those that have replicates, as a user's own metrics and a threshold do not."""
        by_seed = [run.replicates(self.test_set) for run in self.runs]
        return [name for name in names if all(name in replicates for replicates in by_seed)]

    def _replicates(self, names: list[str], stream: int) -> np.ndarray:
        values = np.array([self._values[name] for name in names]).T
        by_seed = [run.replicates(self.test_set) for run in self.runs]
        replicates = np.array([[of_seed[name] for name in names] for of_seed in by_seed])
        return intervals.replicates_of_mean(values, replicates, stream)

    def _widened(self, name: str, interval: Interval) -> Interval:
        """A proportion's own interval holds near 100% too, where resamples all agree."""
        own: list[Any] = [run.intervals(self.test_set).get(name) for run in self.runs]
        if name.rpartition(".")[2] not in PROPORTIONS or None in own:
            return interval
        low, high = np.mean(own, axis=0).tolist()
        return min(low, interval[0]), max(high, interval[1])

    def _differs_only_by_rounding(self, other: Row) -> bool:
        """Rounding can move a prediction over a bin's edge, and so change a metric that ranks."""
        smooth = {"nll", "entropy"} & self._values.keys() & other._values.keys()
        return all(abs(self._mean(one) - other._mean(one)) < intervals.ROUNDING for one in smooth)

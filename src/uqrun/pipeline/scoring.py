"""Scoring the test sets, one at a time. One pass gives the results before and after calibration."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from uqrun.config.plan import Plan
from uqrun.core.roles import Role
from uqrun.data.dataset import Data
from uqrun.data.image_set import ImageSet
from uqrun.evaluation.by_image import ByImage
from uqrun.evaluation.examples import Examples
from uqrun.evaluation.extra import ExtraMetrics
from uqrun.evaluation.image_table import Columns, ranking_of_failures
from uqrun.evaluation.loop import Evaluator
from uqrun.evaluation.set_metrics import SetMetrics
from uqrun.evaluation.summary import summarise
from uqrun.metrics.base import SetInfo
from uqrun.metrics.detection import Detection
from uqrun.models.weights import under_prefix, with_prefix
from uqrun.pipeline.finished_sets import Arrays, FinishedSets, SetResults
from uqrun.pipeline.held_out import HeldOutResults
from uqrun.pipeline.listener import Listener
from uqrun.pipeline.predictor import Predictor
from uqrun.pipeline.shared_work import SharedWork

# The sections of metrics.json.
FINAL = "results"
UNCALIBRATED = "uncalibrated"


@dataclass
class TestResults:
    """Only the leader's are filled in."""

    roles: dict[str, Role]
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)  # each has every set
    undefined: dict[str, str] = field(default_factory=dict)
    resamples: dict[str, np.ndarray] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)
    examples: dict[str, np.ndarray] = field(default_factory=dict)
    images: dict[str, tuple[ImageSet, Columns]] = field(default_factory=dict)
    seconds_on_test: float = 0

    def add(self, name: str, images: ImageSet, of_set: SetResults) -> None:
        for section, results in of_set.sections.items():
            self.sections.setdefault(section, {})[name] = results
        self.undefined |= of_set.undefined
        self.resamples |= of_set.resamples
        self.images[name] = (images, of_set.columns)
        self.curves |= of_set.curves
        role = self.roles[name]
        if role.is_rotated or not role.is_shifted:
            self.examples |= {f"{name}/{key}": values for key, values in of_set.examples.items()}
        if name == "test":
            self.seconds_on_test = of_set.seconds


@dataclass
class Scoring:
    predictor: Predictor
    evaluator: Evaluator
    data: Data
    plan: Plan
    held_out: HeldOutResults
    listener: Listener
    shared: SharedWork | None

    def __post_init__(self) -> None:
        test = self.data.tests["test"]
        shifted = {shift.set_name: test.shifted(shift) for shift in self.plan.shifts}
        self._sets = self.data.tests | shifted  # `test` comes first
        self._negatives: Arrays = {}

    def of_all_sets(self, finished: FinishedSets) -> TestResults:
        runtime = self.evaluator.runtime
        results = TestResults({name: _role(name, images) for name, images in self._sets.items()})
        for name, images in self._sets.items():
            of_set = finished.load(name) if runtime.leader else None
            if not runtime.any(of_set is not None):
                of_set = self._score(name, images)
                if of_set:
                    finished.save(name, of_set)
            if of_set:
                results.add(name, images, of_set)
                self._negatives |= of_set.negatives
        return results

    def _score(self, name: str, images: ImageSet) -> SetResults | None:
        """Only the leader gets the results."""
        predictor = self.predictor
        runtime = self.evaluator.runtime
        task = self.data.task
        started = self._clock()
        info = self._info(name)
        sections = _metrics_by_section(name, info, predictor, self.held_out)
        size = images.label_sizes[0] if task.tiled or images.needs_enlarging else task.size
        shown = predictor.scorer.shown(on_unknowns=info.has_unknown_labels)
        by_image = ByImage(task, runtime)
        examples = Examples(images, info, shown, by_image, runtime, size)
        sinks = [*sections.values(), by_image, examples, *self.listener.sinks_for(name, images)]
        extra = None
        if self.plan.extra_metrics and images.class_counts.any():
            extra = ExtraMetrics(self.plan.extra_metrics, task, runtime.device)
            sinks.append(extra)

        self.evaluator.feed(name, images, predictor.predict, sinks, predictor.enlarged)
        if not runtime.leader:
            return None

        results = SetResults(
            seconds=self._clock() - started, examples=examples.arrays, columns=by_image.columns
        )
        sections[FINAL].further = ranking_of_failures(by_image.columns, info)
        for section, metrics in sections.items():
            if info.lends_negatives:
                results.negatives |= with_prefix(section, metrics.family(Detection).to_lend())
            if images.has_only_unknown_labels:
                lent = under_prefix(section, self._negatives | results.negatives)
                metrics.take_negatives("test", self._info("test"), lent)
            _add_section(results, section, metrics)
        _add_rule(results.sections[FINAL], predictor)
        if extra:
            results.sections[FINAL]["extra"] = extra.values
        return results

    def _info(self, name: str) -> SetInfo:
        images = self._sets[name]
        some_set_lacks_negatives = any(one.has_only_unknown_labels for one in self._sets.values())
        return SetInfo(
            task=self.data.task,
            images=len(images),
            fingerprint=images.fingerprint,
            groups=images.group_numbers,
            notes=self.data.notes.get(name, ()),
            scores=self.predictor.scorer.all,
            has_unknown_labels=images.unknown_count > 0,
            is_shifted=images.shift is not None,
            lends_negatives=name == "test" and some_set_lacks_negatives,
        )

    def _clock(self) -> float:
        return time.monotonic() + (self.shared.seconds_saved if self.shared else 0)


def _add_section(results: SetResults, section: str, metrics: SetMetrics) -> None:
    """Keep what is small, so that the set's sums can be freed."""
    summary = summarise(metrics)
    results.sections[section] = summary.results
    key = metrics.name if section == FINAL else f"{section}.{metrics.name}"
    results.undefined |= {f"{key}.{name}": why for name, why in summary.undefined.items()}
    if metrics.replicates:
        fields = [(name, np.float32) for name in metrics.replicates]
        results.resamples[key] = np.rec.fromarrays(list(metrics.replicates.values()), fields)
    if section == FINAL:
        for name, replicates in metrics.class_replicates.items():
            results.resamples[f"{key}/per_class.{name}"] = replicates.astype(np.float32)
    if not metrics.info.is_shifted:
        results.curves[key] = metrics.curves()


def _add_rule(result: dict[str, Any], predictor: Predictor) -> None:
    rule = predictor.rule
    if "abstention" in result:
        threshold = rule.least_confidence(len(predictor.task.classes))
        fitted = {"promised": rule.promised, "threshold": threshold}
        result["abstention"] = fitted | result["abstention"]


def _role(name: str, images: ImageSet) -> Role:
    if images.shift:
        return images.shift.role
    return Role("main" if name == "test" else "other")


def _metrics_by_section(
    name: str, info: SetInfo, predictor: Predictor, held_out: HeldOutResults
) -> dict[str, SetMetrics]:
    final = replace(
        info,
        entropy_on_val=held_out.final.get("entropy"),
        has_decisions=True,
        has_conformal_sets=predictor.conformal is not None,
    )
    sections = {FINAL: SetMetrics(name, final, predictor.runtime)}
    if predictor.calibrator:
        before = replace(info, entropy_on_val=held_out.uncalibrated.get("entropy"))
        sections[UNCALIBRATED] = SetMetrics(name, before, predictor.runtime, uncalibrated=True)
    return sections

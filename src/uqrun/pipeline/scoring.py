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
from uqrun.pipeline.held_out import HeldOutResults
from uqrun.pipeline.listener import Listener
from uqrun.pipeline.predictor import Predictor

# The sections of metrics.json.
FINAL = "results"
UNCALIBRATED = "uncalibrated"


@dataclass
class TestResults:
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)  # each has every set
    roles: dict[str, Role] = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    resamples: dict[str, np.ndarray] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)
    examples: dict[str, np.ndarray] = field(default_factory=dict)
    images: dict[str, tuple[ImageSet, Columns]] = field(default_factory=dict)
    seconds_on_test: float = 0

    def add(self, section: str, metrics: SetMetrics) -> None:
        """Keep what is small, so that the set's sums can be freed."""
        summary = summarise(metrics)
        self.sections.setdefault(section, {})[metrics.name] = summary.results
        key = metrics.name if section == FINAL else f"{section}.{metrics.name}"
        self.undefined |= {f"{key}.{name}": why for name, why in summary.undefined.items()}
        if metrics.replicates:
            fields = [(name, np.float32) for name in metrics.replicates]
            self.resamples[key] = np.rec.fromarrays(list(metrics.replicates.values()), fields)
        if section == FINAL:
            for name, replicates in metrics.class_replicates.items():
                self.resamples[f"{key}/per_class.{name}"] = replicates.astype(np.float32)
        if not self.roles[metrics.name].is_shifted:
            self.curves[key] = metrics.curves()

    def add_examples(self, name: str, examples: Examples) -> None:
        role = self.roles[name]
        if role.is_rotated or not role.is_shifted:
            self.examples |= {f"{name}/{key}": values for key, values in examples.arrays.items()}


def score_test_sets(
    predictor: Predictor,
    evaluator: Evaluator,
    data: Data,
    plan: Plan,
    held_out: HeldOutResults,
    listener: Listener,
) -> TestResults:
    shifted = {shift.set_name: data.tests["test"].shifted(shift) for shift in plan.shifts}
    sets = data.tests | shifted
    some_set_lacks_negatives = any(images.has_only_unknown_labels for images in sets.values())
    results = TestResults(roles={name: _role(name, images) for name, images in sets.items()})
    on_test: dict[str, SetMetrics] = {}

    for name, images in sets.items():  # `test` comes first
        started = time.monotonic()
        info = SetInfo(
            task=data.task,
            images=len(images),
            fingerprint=images.fingerprint,
            groups=images.group_numbers,
            notes=data.notes.get(name, ()),
            scores=predictor.scorer.all,
            has_unknown_labels=images.unknown_count > 0,
            is_shifted=images.shift is not None,
            lends_negatives=name == "test" and some_set_lacks_negatives,
        )
        sections = _metrics_by_section(name, info, predictor, held_out)
        has_own_size = data.task.tiled or images.needs_enlarging
        size = images.label_sizes[0] if has_own_size else data.task.size
        shown = predictor.scorer.shown(on_unknowns=info.has_unknown_labels)
        by_image = ByImage(data.task, evaluator.runtime)
        examples = Examples(images, info, shown, by_image, evaluator.runtime, size)
        sinks = [*sections.values(), by_image, examples, *listener.sinks_for(name, images)]
        extra = None
        if plan.extra_metrics and images.class_counts.any():
            extra = ExtraMetrics(plan.extra_metrics, data.task, evaluator.runtime.device)
            sinks.append(extra)
        evaluator.feed(name, images, predictor.predict, sinks, predictor.enlarged)
        if name == "test":
            on_test = sections
            results.seconds_on_test = time.monotonic() - started

        if evaluator.runtime.leader:
            results.add_examples(name, examples)
            results.images[name] = (images, by_image.columns)
            sections[FINAL].further = ranking_of_failures(by_image.columns, info)
            for section, metrics in sections.items():
                if images.has_only_unknown_labels:
                    metrics.take_negatives_from(on_test[section])
                results.add(section, metrics)
            _add_rule(results.sections[FINAL][name], predictor)
            if extra:
                results.sections[FINAL][name]["extra"] = extra.values
    return results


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

"""All that a run needs, as objects that are checked before anything is downloaded or trained."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from uqrun.config.extra_metrics import build_extra_metrics
from uqrun.config.given_data import load_for
from uqrun.config.given_weights import GivenWeights, check_count
from uqrun.config.instantiate import Node, instantiate, resolve
from uqrun.config.model_settings import settled
from uqrun.config.parts import (
    PredictionParts,
    build_dataset,
    build_model_builder,
    build_prediction_parts,
)
from uqrun.config.recipe import Ingredients, recipe_of, scoring_code_of
from uqrun.config.settings import Settings
from uqrun.config.starting_weights import StartingWeights
from uqrun.core.task import Task
from uqrun.data.augment import Augmentation
from uqrun.data.dataset import Data
from uqrun.data.directories import Directories
from uqrun.data.shifts import Shift
from uqrun.errors import Refusal
from uqrun.models.builder import ModelBuilder
from uqrun.models.probe import Probe
from uqrun.runtime.launch import Launch
from uqrun.training.checkpoints import Store
from uqrun.training.optimizers import Optimizer
from uqrun.training.settings import TrainerSettings

log = logging.getLogger(__name__)

# Each is fitted on what those before it give, so it is fitted again if one of them is.
FITTED_IN_ORDER = ("method", "calibration", "conformal")
SCORES = "scores"  # they are fitted on the method, and nothing but the decisions is on them


@dataclass(frozen=True)
class Restored:
    """What a given run fitted, and this one takes as it is."""

    source: GivenWeights
    metrics: Node
    groups: list[str]  # the first few of FITTED_IN_ORDER, and perhaps SCORES


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: Task
    load_data: Callable[[], Data]
    shifts: Sequence[Shift] = ()
    builder: ModelBuilder
    parts: PredictionParts
    extra_metrics: dict[str, Callable[[], Any]]
    optimizer: Optimizer
    training: TrainerSettings
    seed: int
    member: int = 0
    given: Sequence[GivenWeights]
    start_from: Sequence[GivenWeights] = ()
    restored: Restored | None = None
    store: Store
    cache_dir: Path | None = None
    recipe: Callable[[], Node]  # it builds networks, so it is made only when it is needed
    scoring_code: str | None = None  # a digest of the user's modules that shape the predictions
    config: Node | None = None  # all the settings, if a command made the plan


def make_plan(config: Node, launch: str, inherited: Collection[str] = ()) -> Plan:
    """`inherited` names the groups whose option is that of the run which `weights` gives.

    It settles `config["model"]` in place, so that the run stores what it really used.
    """
    settings = Settings.of(config)
    directories = Directories(settings.data_dir.expanduser(), settings.cache_dir.expanduser())
    dataset = build_dataset(settings.dataset, settings.tests, directories)
    optimizer = instantiate("optimizer", settings.optimizer, Optimizer)
    training = instantiate("trainer", settings.trainer, TrainerSettings)
    parts = build_prediction_parts(config)

    given = [GivenWeights(source, settings.weights_key) for source in settings.weight_sources]
    start_from = [
        GivenWeights(source, settings.weights_key, "start_from")
        for source in settings.start_sources
    ]
    task = dataset.task(like=given[0].task if given else None)
    if parts.loss.needs_masks and not task.segmentation:
        raise Refusal(
            "This loss is for segmentation, and the data set has no masks. Set loss=cross_entropy."
        )
    config["model"] = settled(config["model"], task, given)
    if resolve("model", config["model"]) is Probe:  # whose backbone sees each image only once
        dataset = replace(dataset, augmentation=Augmentation.none())
    restored = _restored(config, task, given, inherited)
    if not restored:
        check_count(settings, parts.method)
        for weights in given:
            if weights.run and weights.run["config"]["method"]["_target_"] == "uqrun/ensemble":
                log.info("Of the ensemble in %s, the first member is used", weights.folder)
    for weights in given:
        weights.check_settings(config, task)

    starts = [StartingWeights(source) for source in start_from]
    builder = build_model_builder(
        config, task, parts.method, has_weights=bool(given), starts=starts
    )
    ingredients = Ingredients(
        config=config,
        builder=builder,
        loss=parts.loss,
        hook=parts.method.training_hook(),
        augmentation=dataset.augmentation,
        training=training,
        start_digests=lambda: [start.digest for start in starts],
    )
    return Plan(
        task=task,
        load_data=partial(load_for, dataset, task, given, start_from),
        shifts=[Shift(name, level) for name in settings.shifts for level in settings.severities],
        builder=builder,
        parts=parts,
        extra_metrics=build_extra_metrics(settings.extra_metrics, task),
        optimizer=optimizer,
        training=training,
        seed=settings.seed,
        member=settings.member,
        given=given,
        start_from=start_from,
        restored=restored,
        store=Store(settings.output_dir / "checkpoints", Launch.here(launch), settings.retrain),
        cache_dir=directories.cache_dir,
        recipe=cache(partial(recipe_of, ingredients)),
        scoring_code=scoring_code_of(config),
        config=config,
    )


def _restored(
    config: Node, task: Task, given: list[GivenWeights], inherited: Collection[str]
) -> Restored | None:
    if len(given) != 1 or not given[0].run:
        return None
    theirs = given[0].run["config"]

    def unchanged(*names: str) -> bool:
        return all(config[name] == theirs[name] for name in names)

    is_edited = given[0].warn_if_code_changed(config)
    has_same_size = given[0].task is not None and _sizes(task) == _sizes(given[0].task)
    still_holds = {
        "method": unchanged("method", "num_estimators"),
        "calibration": unchanged("calibration", "model", "loss")
        and has_same_size
        and not is_edited,
        "conformal": unchanged("conformal"),
    }
    groups = []
    for group in FITTED_IN_ORDER:
        if group not in inherited or not still_holds[group]:
            break
        groups.append(group)
    if groups and unchanged("scores", "feature_layer", "model") and has_same_size and not is_edited:
        groups.append(SCORES)
    return Restored(given[0], given[0].run, groups) if groups else None


def _sizes(task: Task) -> tuple[object, ...]:
    return task.size, task.tiled, task.score_at

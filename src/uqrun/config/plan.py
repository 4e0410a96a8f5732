"""All that a run needs, as objects that are checked before anything is downloaded or trained."""

from dataclasses import dataclass

from uqrun.config.given_weights import check_given_weights
from uqrun.config.instantiate import Node, instantiate
from uqrun.config.parts import (
    PredictionParts,
    build_dataset,
    build_model_builder,
    build_prediction_parts,
)
from uqrun.config.recipe import recipe_of
from uqrun.config.settings import Settings
from uqrun.core.task import Task
from uqrun.data.dataset import Dataset
from uqrun.data.directories import Directories
from uqrun.data.shifts import Shift
from uqrun.errors import Refusal
from uqrun.models.builder import ModelBuilder
from uqrun.training.checkpoints import Store
from uqrun.training.optimizers import Optimizer
from uqrun.training.settings import TrainerSettings


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: Task
    dataset: Dataset
    shifts: list[Shift]
    builder: ModelBuilder
    parts: PredictionParts
    optimizer: Optimizer
    training: TrainerSettings
    seed: int
    member: int
    weights: list[str]  # where to read those that take the place of training
    store: Store
    recipe: Node


def make_plan(config: Node, launch: str) -> Plan:
    settings = Settings.of(config)
    directories = Directories(settings.data_dir.expanduser(), settings.cache_dir.expanduser())
    dataset = build_dataset(settings.dataset, directories)
    optimizer = instantiate("optimizer", settings.optimizer, Optimizer)
    training = instantiate("trainer", settings.trainer, TrainerSettings)
    parts = build_prediction_parts(config)

    task = dataset.task()
    if parts.loss.needs_masks and not task.segmentation:
        raise Refusal(
            "This loss is for segmentation, and the data set has no masks. Set loss=cross_entropy."
        )
    check_given_weights(settings, config, task, parts.method)
    has_weights = bool(settings.weights)
    return Plan(
        task=task,
        dataset=dataset,
        shifts=[Shift(name, level) for name in settings.shifts for level in settings.severities],
        builder=build_model_builder(settings.model, task, parts.method, has_weights=has_weights),
        parts=parts,
        optimizer=optimizer,
        training=training,
        seed=settings.seed,
        member=settings.member,
        weights=settings.weight_sources,
        store=Store(settings.output_dir / "checkpoints", launch, settings.retrain),
        recipe=recipe_of(config),
    )

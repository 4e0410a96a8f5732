"""From a resolved config to checked parts."""

import dataclasses
import importlib.util
import inspect
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt
from torch import nn

from uqrun import run_folder, targets
from uqrun.calibration.conformal import Conformal
from uqrun.calibration.scaling import Scaling
from uqrun.data.shifts import SHIFTS
from uqrun.data.source import Data, Source
from uqrun.errors import Refusal, suggest
from uqrun.files import digest
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.methods.ensemble import Ensemble
from uqrun.models.blueprint import Blueprint
from uqrun.models.dropout import Rate
from uqrun.models.weights import State
from uqrun.runtime.device import Runtime
from uqrun.targets import Node
from uqrun.task import MAX_ESTIMATORS, Task
from uqrun.training.optimizers import Optimizer
from uqrun.training.settings import TrainerSettings
from uqrun.training.sources import source_digest
from uqrun.training.trainer import Trainer

# Everything else goes into a checkpoint's key, so a setting forgotten here costs a retraining, never a wrong reuse.
NOT_IN_RECIPE = {
    "": {"method", "num_estimators", "member", "calibration", "conformal", "shifts", "severities", "weights"}
    | {"data_dir", "cache_dir", "output_dir", "save_predictions", "figures", "tensorboard"}
    | {"retrain", "prepare", "max_requeues"},
    "dataset": {"root", "url", "ood_url", "ood", "test_sets", "check_counts"},
    "trainer": {"eval_batch_size", "save_minutes", "device", "distributed", "precision"},  # the runtime's are in it
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The top level of the config."""

    seed: NonNegativeInt
    num_estimators: Annotated[int, Field(ge=1, le=MAX_ESTIMATORS)] | None
    member: Annotated[int, Field(ge=0, lt=MAX_ESTIMATORS)]
    weights: str | list[str] | None
    shifts: list[str]
    severities: list[Annotated[int, Field(ge=1, le=5)]]
    data_dir: Path
    cache_dir: Path
    output_dir: Path
    save_predictions: bool
    figures: Literal[True, False, "pdf"]
    tensorboard: bool
    retrain: bool
    prepare: bool
    max_requeues: NonNegativeInt
    dataset: Node
    model: Node
    method: Node
    loss: Node
    optimizer: Node
    trainer: Node
    calibration: Node
    conformal: Node

    @property
    def weight_sources(self) -> list[str]:
        return [self.weights] if isinstance(self.weights, str) else self.weights or []


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that a run needs, checked before anything is downloaded or trained."""

    settings: Settings
    source: Source
    task: Task
    blueprint: Blueprint
    optimizer: Optimizer
    training: TrainerSettings
    method: Method
    loss: Loss
    scaling: Scaling | None
    conformal: Conformal | None
    recipe: Node

    def make_trainer(
        self,
        data: Data,
        runtime: Runtime,
        untrained: nn.Module,
        given: list[State],
        eval_batch_size: int,
        launch: str,
        on_epoch: Callable[[Node], None],
    ) -> Trainer:
        parts = {type(part) for part in (self.loss, self.optimizer, self.source, *untrained.modules())}
        modules = {self.blueprint.factory.func.__module__, *(part.__module__ for part in parts)}
        return Trainer(
            data=data,
            blueprint=self.blueprint,
            loss=self.loss,
            optimizer=self.optimizer,
            settings=dataclasses.replace(self.training, eval_batch_size=eval_batch_size),
            runtime=runtime,
            seed=self.settings.seed,
            member=self.settings.member,
            given=given,
            store=self.settings.output_dir / "checkpoints",
            identity={"settings": self.recipe, "code": source_digest(modules)},
            launch=launch,
            retrain=self.settings.retrain,
            on_epoch=on_epoch,
        )


def plan(config: Node) -> Plan:
    settings = Settings(**targets.checked("", Settings, config))
    for name in set(settings.shifts) - set(SHIFTS):
        raise Refusal(f"shifts: there is no {name}. {suggest(name, SHIFTS)}")
    if settings.shifts and not settings.severities:
        raise Refusal("severities is empty, so no shift would be scored. Set it to some of [1,2,3,4,5].")
    if settings.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise Refusal("tensorboard=true needs TensorBoard. Install it with: pip install tensorboard")
    source = targets.build("dataset", settings.dataset, Source)
    optimizer = targets.build("optimizer", settings.optimizer, Optimizer)
    trainer = targets.build("trainer", settings.trainer, TrainerSettings)
    method, loss, scaling, conformal = prediction_parts(config)
    task = source.task()
    if loss.needs_masks and not task.segmentation:
        raise Refusal("This loss is for segmentation, and the data set has no masks. Set loss=cross_entropy.")
    _check_members(settings, method)
    for folder in (Path(source).expanduser() for source in settings.weight_sources):
        if (folder / run_folder.METRICS).is_file():
            _check_against_run(folder, config, task)
    model = blueprint(settings.model, task, trained=bool(settings.weights))
    return Plan(settings, source, task, model, optimizer, trainer, method, loss, scaling, conformal, _recipe(config))


def prediction_parts(config: Node) -> tuple[Method, Loss, Scaling | None, Conformal | None]:
    method, count = config["method"], config["num_estimators"]
    target = targets.resolve("method", method)
    if isinstance(config["weights"], list) and isinstance(target, type) and issubclass(target, Ensemble):
        count = count or len(config["weights"])
    if "num_estimators" in method:
        raise Refusal("method.num_estimators is not a setting. Use num_estimators, at the top level.")
    if count and "num_estimators" in inspect.signature(target).parameters:
        method = method | {"num_estimators": count}
    scaling, conformal = (
        targets.build(group, config[group], kind) if config[group].get("_target_") else None
        for group, kind in (("calibration", Scaling), ("conformal", Conformal))
    )
    return targets.build("method", method, Method), targets.build("loss", config["loss"], Loss), scaling, conformal


def blueprint(node: Node, task: Task, trained: bool) -> Blueprint:
    """`trained` says that weights will be loaded, so that pretrained ones need not be downloaded."""
    node, target = dict(node), targets.resolve("model", node)
    if trained and target.__module__.startswith("uqrun.") and "pretrained" in node:
        node["pretrained"] = False

    def added(dropout_after: tuple[str, ...] = (), dropout: Rate | None = None) -> tuple[tuple[str, ...], float]:
        return dropout_after, 0.1 if dropout is None else dropout

    after = {"dropout_after": node.pop("dropout_after", []), "dropout": node.get("dropout")}
    if after["dropout"] is None or (after["dropout_after"] and "dropout" not in inspect.signature(target).parameters):
        node.pop("dropout", None)
    arguments = targets.checked("model", target, node, supplied=("in_channels", "num_classes"))
    return Blueprint(partial(target, **arguments), task, *added(**targets.checked("model", added, after)))


def _recipe(config: Node) -> Node:
    """The settings that shape the trained weights."""
    kept = {key: value for key, value in config.items() if key not in NOT_IN_RECIPE[""]}
    for group in "dataset", "trainer":
        kept[group] = {key: value for key, value in kept[group].items() if key not in NOT_IN_RECIPE[group]}
    # A user's constructor may read a file, such as weights to start from.
    files = [value for value in config["model"].values() if isinstance(value, str) and os.path.isfile(value)]
    return kept | {"model_files": [digest(Path(file).read_bytes()) for file in files]}


def _check_against_run(folder: Path, ours: Node, task: Task) -> None:
    """Refuse settings under which a run's weights would load, and give wrong figures."""
    metrics = run_folder.read_metrics(folder)
    theirs, classes = metrics["config"], metrics["task"]["classes"]
    differing = [("dataset", "mean"), ("dataset", "std"), ("loss", "evidence")]
    readers = {config["dataset"]["_target_"].rpartition(".")[2] for config in (theirs, ours)}
    if len(readers) == 1 and theirs["dataset"].get("root") == ours["dataset"].get("root"):
        differing += [("dataset", key) for key in ("split_seed", "held_out", "test_share")]  # or splits would leak
    settings = [f"{a}.{b}={json.dumps(theirs[a].get(b))}" for a, b in differing if theirs[a].get(b) != ours[a].get(b)]
    if ("evidence" in theirs["loss"]) != ("evidence" in ours["loss"]):
        settings = [f"loss={metrics['choices']['loss']}"]
    if set(classes) == set(task.classes) and tuple(classes) != task.classes:
        settings.append(f"dataset.classes=[{','.join(classes)}]")
    if settings:
        raise Refusal(
            f"weights: {folder} was trained with {' and '.join(settings)}. Set the same, "
            f"or give {folder / run_folder.WEIGHTS} to score it otherwise on purpose."
        )


def _check_members(settings: Settings, method: Method) -> None:
    given, ensemble = len(settings.weight_sources), isinstance(method, Ensemble)
    if settings.member and (ensemble or given):
        raise Refusal("member picks one network to train by itself. Leave it at 0 with method=ensemble or weights.")
    if given > 1 and not ensemble:
        raise Refusal(f"weights lists {given} networks, which only method=ensemble takes. Give one, or set that.")
    if given and ensemble and given != method.num_estimators:
        raise Refusal(
            f"method=ensemble has {method.num_estimators} members, and weights {given}. Give weights=[A,B,...]."
        )

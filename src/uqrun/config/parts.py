"""Building the parts that take more than one call of a `_target_`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from uqrun.calibration.conformal import Conformal
from uqrun.calibration.scaling import Calibrator
from uqrun.config.instantiate import (
    Node,
    Target,
    checked_arguments,
    instantiate,
    not_a_setting,
    parameter_names,
    resolve,
    validated,
)
from uqrun.config.scores import build_scores
from uqrun.config.starting_weights import StartingWeights
from uqrun.core.built_in import is_built_in
from uqrun.core.task import Task
from uqrun.data.augment import Augmentation
from uqrun.data.dataset import Dataset, Preprocessing
from uqrun.data.directories import Directories
from uqrun.data.readers.base import Reader
from uqrun.data.readers.named_test import NamedTest
from uqrun.data.splits import Splitting
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.methods.ensemble import Ensemble
from uqrun.models.builder import ModelBuilder, supplied_to
from uqrun.models.dropout import Rate
from uqrun.scores.base import Score

ADDED_DROPOUT_RATE = 0.1  # for model.dropout_after, where model.dropout is not set


@dataclass(frozen=True, kw_only=True)
class PredictionParts:
    """What turns a network into predictions, before any of it is fitted."""

    method: Method
    loss: Loss
    calibrator: Calibrator | None
    conformal: Conformal | None
    scores: list[Score]  # those that the setting `scores` names
    scores_are_default: bool  # then any that the data or the network cannot give is left out
    feature_layer: str | None
    risk: float | None
    false_alarms: float


def build_prediction_parts(config: Node) -> PredictionParts:
    calibrator = None
    if config["calibration"].get("_target_"):
        calibrator = instantiate("calibration", config["calibration"], Calibrator)
    conformal = None
    if config["conformal"].get("_target_"):
        conformal = instantiate("conformal", config["conformal"], Conformal)
    return PredictionParts(
        method=_build_method(config),
        loss=instantiate("loss", config["loss"], Loss),
        calibrator=calibrator,
        conformal=conformal,
        scores=build_scores(config["scores"]),
        scores_are_default=config["scores"] is None,
        feature_layer=None if config["feature_layer"] is None else str(config["feature_layer"]),
        risk=config["risk"],
        false_alarms=config["false_alarms"],
    )


def _build_method(config: Node) -> Method:
    """`num_estimators` stands at the top level, so that a sweep over methods can set it."""
    node = config["method"]
    if "num_estimators" in node:
        raise Refusal(
            "method.num_estimators is not a setting. Use num_estimators, at the top level."
        )
    target = resolve("method", node)
    count = config["num_estimators"]
    is_ensemble = isinstance(target, type) and issubclass(target, Ensemble)
    if not count and is_ensemble and isinstance(config["weights"], list):
        count = len(config["weights"])
    if count and "num_estimators" in parameter_names(target):
        node = node | {"num_estimators": count}
    return instantiate("method", node, Method)


def build_dataset(node: Node, tests: dict[str, Node], directories: Directories) -> Dataset:
    """The `dataset` group holds the reader's settings beside those that every data set has."""
    reader = resolve("dataset", node)
    owners: list[Target] = [reader, Preprocessing, Augmentation, Splitting]
    known = {name for owner in owners for name in parameter_names(owner)}
    for key in node:
        if key != "_target_" and key not in known:
            raise not_a_setting("dataset", key, known)

    def settings_of(owner: Target) -> Node:
        names = {"_target_", *parameter_names(owner)}
        return {key: value for key, value in node.items() if key in names}

    def arguments_of(owner: Target) -> Node:
        return checked_arguments("dataset", owner, settings_of(owner))

    preprocessing = Preprocessing(**arguments_of(Preprocessing))
    augmentation = Augmentation(**arguments_of(Augmentation))
    return Dataset(
        preprocessing=preprocessing,
        augmentation=replace(augmentation, crop=preprocessing.tile or augmentation.crop),
        splitting=Splitting(**arguments_of(Splitting)),
        reader=instantiate("dataset", settings_of(reader), Reader),
        directories=directories,
        named_tests={
            name: NamedTest(**checked_arguments(f"tests.{name}", NamedTest, settings))
            for name, settings in tests.items()
        },
    )


def build_model_builder(
    config: Node,
    task: Task,
    method: Method,
    *,
    has_weights: bool,
    starts: Sequence[StartingWeights] = (),
) -> ModelBuilder:
    node = config["model"]
    target = resolve("model", node)
    arguments = dict(node)
    if (has_weights or starts) and is_built_in(target) and "pretrained" in node:
        arguments["pretrained"] = False  # they would be downloaded only to be replaced

    dropout_after, rate = _take_added_dropout(arguments, target)
    arguments = checked_arguments("model", target, arguments, supplied_to(target, task))
    hook = method.training_hook()
    return ModelBuilder(
        factory=partial(target, **arguments),
        task=task,
        dropout_after=dropout_after,
        dropout_rate=rate,
        starts=starts,
        freezes_backbone=config["optimizer"].get("backbone_lr") == 0,
        convert=hook.convert if hook else None,
    )


def _take_added_dropout(arguments: Node, target: Target) -> tuple[tuple[str, ...], float]:
    """Where uqrun adds dropout, and at which rate. What the network does not take is removed."""
    checked = validated(
        "model",
        {"dropout_after": arguments.pop("dropout_after", []), "dropout": arguments.get("dropout")},
        annotations={"dropout_after": tuple[str, ...], "dropout": Rate | None},
    )
    modules = checked["dropout_after"]
    rate = checked["dropout"]
    is_only_for_added_dropout = modules and "dropout" not in parameter_names(target)
    if rate is None or is_only_for_added_dropout:
        arguments.pop("dropout", None)
    return modules, ADDED_DROPOUT_RATE if rate is None else rate

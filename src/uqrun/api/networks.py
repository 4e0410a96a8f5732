"""`uqrun.evaluate`."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from uqrun.config import in_memory
from uqrun.config.extra_metrics import build_extra_metrics
from uqrun.config.instantiate import Node, instantiate, validated
from uqrun.config.options import option
from uqrun.config.parts import PredictionParts, build_prediction_parts
from uqrun.config.plan import Plan
from uqrun.config.settings import Settings, check_test_name
from uqrun.data.in_memory import usually_ignored
from uqrun.errors import Refusal
from uqrun.methods.ensemble import Ensemble
from uqrun.models.example import device_of
from uqrun.pipeline.description import describe
from uqrun.pipeline.listener import Listener
from uqrun.pipeline.run import run
from uqrun.runtime.device import left_as_it_was, start
from uqrun.runtime.launch import Launch
from uqrun.runtime.ranks import Place
from uqrun.storage.files import as_json
from uqrun.training.checkpoints import Store
from uqrun.training.optimizers import Adam
from uqrun.training.settings import TrainerSettings

SETTINGS = Settings.__annotations__
Choice = str | Node  # an option's name, or a dict of its `name` and any of its settings


def evaluate(
    network: nn.Module | Sequence[nn.Module],
    test: Any,
    *,
    val: Any = None,
    calib: Any = None,
    train: Any = None,
    ood: Any = None,
    tests: Mapping[str, Any] | None = None,
    method: Choice | None = None,
    num_estimators: int | None = None,
    calibration: Choice | None = None,
    conformal: Choice | None = None,
    loss: Choice | None = None,
    scores: Sequence[Any] | None = None,
    feature_layer: str | None = None,
    risk: float | None = None,
    false_alarms: float = 0.05,
    extra_metrics: Mapping[str, Any] | None = None,
    classes: Sequence[str] | None = None,
    ignore: Collection[int] | None = None,
    flip: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
    device: str | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Score a trained network, or a list of them as an ensemble. It returns what metrics.json has.

    Each data set gives (input tensor, label or mask). The network is copied, and never changed.
    """
    networks: list[Any] = list(network) if isinstance(network, list | tuple) else [network]
    method = method or ("ensemble" if len(networks) > 1 else "baseline")
    config: Node = {
        "seed": seed,
        "num_estimators": num_estimators,
        "scores": None if scores is None else list(scores),
        "feature_layer": feature_layer,
        "risk": risk,
        "false_alarms": false_alarms,
        "weights": [None] * len(networks),
        "method": option("method", method),
        "loss": option("loss", loss or ("dec" if method == "dec" else "cross_entropy")),
        "calibration": option("calibration", calibration),
        "conformal": option("conformal", conformal),
        "trainer": option("trainer", "auto")
        | {"eval_batch_size": batch_size, "precision": precision},
    }
    checked = ("seed", "num_estimators", "risk", "false_alarms")
    validated("", {key: config[key] for key in checked}, {key: SETTINGS[key] for key in checked})
    for name in tests or {}:
        check_test_name(name)
    given = {"test": test, "ood": ood, **(tests or {}), "train": train, "val": val, "calib": calib}
    datasets = {name: dataset for name, dataset in given.items() if dataset is not None}

    with left_as_it_was(), TemporaryDirectory() as store:  # only SWAG writes there
        parts = build_prediction_parts(config)
        _check_method(parts, len(networks))
        task = in_memory.task_of(networks[0], test, classes, flip=flip)
        ignored = usually_ignored(len(task.classes)) if ignore is None else ignore
        config["trainer"]["device"] = str(device or device_of(networks[0]))
        training = instantiate("trainer", config["trainer"], TrainerSettings)
        needs_calib = bool(parts.conformal or risk)
        plan = Plan(
            task=task,
            load_data=partial(in_memory.data_of, datasets, task, ignored, needs_calib=needs_calib),
            builder=in_memory.builder_of(networks[0], task),
            parts=parts,
            extra_metrics=build_extra_metrics(dict(extra_metrics or {}), task),
            optimizer=Adam.constant(lr="auto", weight_decay=0),
            training=training,
            seed=seed,
            given=[in_memory.held_weights(one) for one in networks],
            store=Store(Path(store), Launch.here(""), retrain=False),
            recipe=lambda: {"code": {}},
        )
        runtime = start(training.device, training.precision, Place())
        results = run(plan, runtime, Listener())
        if scores is not None:
            config["scores"] = [score.name for score in parts.scores]
        return as_json(describe(results) | {"config": config})


def _check_method(parts: PredictionParts, networks: int) -> None:
    method = parts.method
    if method.training_hook():
        raise Refusal(
            "This method changes how a network is trained, so it cannot score a finished one. "
            "Use the uqrun command, with start_from."
        )
    members = method.num_estimators if isinstance(method, Ensemble) else 1
    if members != networks or (isinstance(method, Ensemble) and networks < 2):
        raise Refusal("method='ensemble', and no other, takes a list of all its networks.")

"""The top level of the config."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from uqrun.config.instantiate import Node, checked_arguments
from uqrun.core.task import MAX_ESTIMATORS
from uqrun.data.shifts import SHIFTS
from uqrun.errors import Refusal, require_extra, suggest

SPLITS = ("train", "val", "calib", "test", "unsplit")


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: NonNegativeInt
    num_estimators: Annotated[int, Field(ge=1, le=MAX_ESTIMATORS)] | None
    member: Annotated[int, Field(ge=0, lt=MAX_ESTIMATORS)]
    weights: str | list[str] | None
    start_from: str | list[str] | None
    weights_key: str | None
    scores: list[str | Node] | None
    feature_layer: str | int | None
    risk: Annotated[float, Field(gt=0, le=1)] | None
    false_alarms: Annotated[float, Field(ge=0, lt=1)]
    shifts: list[str]
    severities: list[Annotated[int, Field(ge=1, le=5)]]
    data_dir: Path
    cache_dir: Path
    output_dir: Path
    save_predictions: bool
    figures: Literal[True, False, "pdf"]
    tensorboard: bool
    trackers: list[Literal["mlflow", "wandb"]]
    extra_metrics: dict[str, Node]
    retrain: bool
    prepare: bool
    trust_code: bool
    max_requeues: NonNegativeInt
    tests: dict[str, Node]
    dataset: Node
    model: Node
    method: Node
    loss: Node
    optimizer: Node
    trainer: Node
    calibration: Node
    conformal: Node

    @classmethod
    def of(cls, config: Node) -> Settings:
        return cls(**checked_arguments("", cls, config))

    def __post_init__(self) -> None:
        for name in self.shifts:
            if name not in SHIFTS:
                raise Refusal(f"shifts: there is no {name}. {suggest(name, SHIFTS)}")
        for name in self.tests:
            check_test_name(name)
        if self.shifts and not self.severities:
            raise Refusal(
                "severities is empty, so no shift would be scored. Set it to some of [1,2,3,4,5]."
            )
        if self.weights and self.start_from:
            raise Refusal(
                "weights are scored as they are, and start_from trains on. Give only one."
            )
        if self.tensorboard:
            require_extra("tensorboard", "tensorboard=true")
        for tracker in self.trackers:
            require_extra(tracker, f"trackers=[{tracker}]")

    @property
    def weight_sources(self) -> list[str]:
        return _as_list(self.weights)

    @property
    def start_sources(self) -> list[str]:
        return _as_list(self.start_from)


def check_test_name(name: str) -> None:
    if name in SPLITS or name.rpartition("_")[0] in SHIFTS:
        raise Refusal(f"tests.{name}: that name is taken by a split or a shift. Rename it.")
    if not re.fullmatch(r"[\w-]+", name):
        raise Refusal(f"tests.{name}: a name may hold letters, digits, _ and -.")


def _as_list(sources: str | list[str] | None) -> list[str]:
    return [sources] if isinstance(sources, str) else sources or []

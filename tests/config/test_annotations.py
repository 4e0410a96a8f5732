"""A user's annotations may name what only a type checker imports."""

from pathlib import Path

from commands import ROADS, run

SOURCE = """
from typing import TYPE_CHECKING

from torch import nn

from uqrun.methods.baseline import Baseline

if TYPE_CHECKING:
    from absent import Count, Maps


class Net(nn.Sequential):
    def __init__(self, in_channels: Count, num_classes: Count, width: Count = 4) -> None:
        first = nn.Conv2d(in_channels, width, 1)
        super().__init__(first, nn.Dropout2d(0.2), nn.Conv2d(width, num_classes, 1))

    def forward(self, x: Maps) -> Maps:
        return super().forward(x)


class Plain(Baseline):
    def __init__(self, note: Count = 0, **settings) -> None:
        super().__init__(**settings)
"""
MINE = [*ROADS[:2], "figures=false", "trainer.epochs=1", "model=custom"]
MINE += ["model._target_=annotated.Net", "+model.width=3"]


def test_a_model_with_such_annotations_trains_and_is_sampled():
    Path("annotated.py").write_text(SOURCE)
    assert run("run", *MINE)["results"]["test"]["mutual_information"] > 0


def test_a_method_with_such_annotations_runs():
    Path("annotated.py").write_text(SOURCE)
    metrics = run("run", *MINE, "method=baseline", "method._target_=annotated.Plain")
    assert metrics["config"]["method"]["_target_"] == "annotated.Plain"

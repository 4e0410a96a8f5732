"""Running uqrun's commands in this process, and reading what they wrote."""

import io
import json
import sys
from contextlib import redirect_stderr
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from uqrun.cli import cache as cache_command
from uqrun.cli import predict as predict_command
from uqrun.cli import report as report_command
from uqrun.cli import run as run_command

ROOT = Path(__file__).parents[2]

SHARED = ROOT.parent / "shared"


ROADS = [
    "dataset.images=24",
    "dataset.size=[16,32]",
    "model.width=4",
    "trainer.epochs=2",
    "figures=false",
]

DIGITS = ["dataset=mnist", "trainer.epochs=2", "trainer.batch_size=32", "figures=false"]

TASKS = {"segmentation": ROADS, "classification": DIGITS}

QUICK = {
    "mcbn": ["method.mc_batch_size=4"],
    "swag": ["method.epochs=2", "method.refresh_batches=2"],
}

COMMANDS = {
    "uqrun": run_command.main,
    "uqrun-predict": predict_command.main,
    "uqrun-report": report_command.main,
    "uqrun-cache": cache_command.main,
}


def options(group):
    return sorted(path.stem for path in (ROOT / "conf" / group).glob("*.yaml"))


def slow(*values):
    """Parameters that only `-m slow` runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def methods(*quick):
    """Every method as a parameter. Those that are not named are slow."""
    return [*quick, *slow(*(name for name in options("method") if name not in quick))]


def call(command, *arguments):
    with mock.patch.object(sys, "argv", [command, *map(str, arguments)]):
        COMMANDS[command]()


def refused(*arguments, command="uqrun"):
    """Runs a command that must fail without a traceback, and gives its message."""
    with redirect_stderr(io.StringIO()) as errors, pytest.raises(SystemExit) as stop:
        call(command, *arguments)
    assert stop.value.code
    said = errors.getvalue() + (stop.value.code if isinstance(stop.value.code, str) else "")
    assert "Traceback" not in said, said
    return said[said.index("Error: ") :].strip()


def read(path):
    def refuse(constant):
        raise ValueError(f"{constant} is not strict JSON")

    return json.loads(Path(path).read_text(), parse_constant=refuse)


def run(folder, *overrides):
    call("uqrun", *overrides, f"hydra.run.dir={folder}")
    return read(Path(folder) / "metrics.json")


def saved(folder, name="test"):
    shards = [
        dict(np.load(path)) for path in sorted(Path(folder, "predictions", name).glob("*.npz"))
    ]
    return {key: np.concatenate([shard[key] for shard in shards]) for key in shards[0]}

"""uqrun as real processes: alone, under signals, and as several ranks."""

import multiprocessing
import os
import signal
import socket
import time
from functools import partial
from pathlib import Path

from commands import ROADS, call, read


def _child(function, environment, folder, log):
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    import torch

    torch.set_num_threads(1)
    function()


def _uqrun(arguments, prepare):
    if prepare:
        prepare()
    call("uqrun", *arguments)


class Process:
    """A function in a process and a group of its own, forked from one that has torch imported."""

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["uqrun.cli.experiment", "uqrun.cli.run", "torch._dynamo", "pytest"]
    )
    started = 0

    def __init__(self, function, **environment):
        Process.started += 1
        self.log = Path(f"job{Process.started}.log").absolute()
        self.log.touch()
        merged = {
            name: str(value)
            for name, value in (os.environ | environment).items()
            if value is not None
        }
        self.process = self.context.Process(
            target=_child, daemon=True, args=(function, merged, os.getcwd(), self.log)
        )
        self.process.start()

    def wait(self):
        self.process.join(240)
        if self.process.is_alive():
            self.process.kill()
            raise AssertionError(f"the job hangs:\n{self.output}")
        return self.process.exitcode

    def succeed(self):
        assert self.wait() == 0, self.output
        return self.output

    @property
    def output(self):
        return self.log.read_text()


class Job(Process):
    """`uqrun` as a real process. It calls `prepare` first."""

    def __init__(self, *arguments, prepare=None, **environment):
        super().__init__(partial(_uqrun, arguments, prepare), **environment)

    def wait_for(self, words):
        deadline = time.monotonic() + 120
        while words not in self.output:
            assert time.monotonic() < deadline, self.output
            time.sleep(0.02)


# Three steps to an epoch, with dropout, flips and shuffling.
TRIPWIRE = [
    *ROADS[:2],
    "figures=false",
    "model=custom",
    "model._target_=plugins.Tripwire",
    "trainer.epochs=4",
]


def outcome(folder):
    files = (Path(folder, name).read_bytes() for name in ("weights.safetensors", "history.jsonl"))
    return read(f"{folder}/metrics.json")["results"], *files


def meeting_place(world):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": listener.getsockname()[1],
            "WORLD_SIZE": world,
        }


def start_ranks(world, *overrides, prepare=None, last=None):
    """`last` has further variables for the last rank."""
    place = meeting_place(world)
    own = [*[{}] * (world - 1), last or {}]
    return [
        Job("trainer=ddp", *overrides, prepare=prepare, RANK=rank, **place, **own[rank])
        for rank in range(world)
    ]


def ranks(world, *overrides, tripped=None, fails=False, prepare=None):
    jobs = start_ranks(world, *overrides, prepare=prepare, last={"TRIP": tripped})
    for job in jobs:
        assert bool(job.wait()) == bool(tripped or fails), "\n".join(job.output for job in jobs)
    return jobs[0].output

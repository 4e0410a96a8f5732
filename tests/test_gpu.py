"""The CUDA paths. Without a GPU, only their preconditions can be checked."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import DIGITS, QUICK, TASKS, options, run
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

from uqrun.runtime import Runtime
from uqrun.training import acceleration, loop

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@needs_gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", options("method"))
def test_every_method_runs_with_amp(store, method, task, precision):
    fitted = "calibration=temperature", "conformal=aps", "shifts=[rotate,noise,jpeg]", "severities=[2]"
    command = *TASKS[task], f"method={method}", *QUICK.get(method, []), *fitted, f"trainer.precision={precision}"
    metrics = run("run", store, "trainer=gpu", *command, "trainer.epochs=4")
    assert metrics["environment"]["precision"] == precision
    assert metrics["results"]["test"]["nll"] < np.log(len(metrics["task"]["classes"]))


@needs_gpu
@pytest.mark.parametrize("optimizer", options("optimizer"))
def test_a_cuda_graph_trains_as_the_plain_step_does(optimizer):
    command = (
        *DIGITS,
        "trainer=gpu",
        "trainer.precision=fp32",
        "method=dec",
        "loss.anneal_epochs=1",
        f"optimizer={optimizer}",
    )
    for setting in "auto", "off":
        run(setting, *command, "optimizer.lr=1e-3", f"trainer.compile={setting}")
    graphed, plain = (load_file(f"{setting}/weights.safetensors") for setting in ("auto", "off"))
    torch.testing.assert_close(graphed, plain, atol=2e-3, rtol=1e-2)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("loss", ["cross_entropy", "dec", "focal"])
def test_a_built_in_step_could_be_captured(monkeypatch, task, loss):
    """A graph replays the operations that it saw, so they must never read a value, or differ from step to step."""
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "profiler" not in str(func):
                seen[-1].append((str(func), [value for value in args if isinstance(value, int | float)]))
            return func(*args, **(kwargs or {}))

    def recorded(step, batch_size):
        def call(*batch):
            seen.append([])
            with Recorder():
                step(*batch)

        return call

    monkeypatch.setattr(acceleration, "plan", lambda *_: (False, True))
    monkeypatch.setattr(loop.acceleration, "Graphed", recorded)
    annealed = ["loss.anneal_epochs=2"] * (loss == "dec")
    run(
        "run", *TASKS[task], f"loss={loss}", *annealed, "trainer=cpu", "trainer.batch_size=8", "loss.class_weights=enet"
    )
    assert seen[2] == seen[-1]
    assert not [name for name, _ in seen[2] if any(word in name for word in ("_local_scalar", "nonzero", "lift_fresh"))]


def test_auto_compiles_only_large_jobs_of_built_in_networks_on_one_gpu():
    gpu = SimpleNamespace(device=torch.device("cuda"), world=1, precision="bf16")
    assert acceleration.plan("auto", gpu, True, 400 * 50 * 256 * 512) == (False, True)
    assert acceleration.plan("auto", gpu, True, 3420 * 50 * 512 * 1024) == (True, True)
    for setting, runtime, built_in in (
        ("off", gpu, True),
        ("auto", gpu, False),
        ("auto", Runtime(torch.device("cpu")), True),
    ):
        assert acceleration.plan(setting, runtime, built_in, 1e12) == (False, False)


@pytest.mark.slow
def test_a_compiled_step_trains_as_the_plain_one_does():
    command = (
        *DIGITS,
        "method=baseline",
        "model.dropout=0",
        "optimizer=sgd",
        "trainer.precision=fp32",
        "trainer.epochs=1",
    )
    for setting in "on", "off":
        run(setting, *command, "trainer.batch_size=40", f"trainer.compile={setting}")
    torch.testing.assert_close(
        load_file("on/weights.safetensors"), load_file("off/weights.safetensors"), atol=2e-3, rtol=0
    )

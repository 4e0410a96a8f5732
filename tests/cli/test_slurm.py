"""Preemption and time limits, on a throw-away cluster whose partition `urgent` preempts `main`."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import ROOT, read
from processes import TRIPWIRE, Job, outcome

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        "LOCAL_SLURM" not in os.environ,
        reason="needs a SLURM cluster of its own, and LOCAL_SLURM=1",
    ),
]

COMMAND = [*TRIPWIRE, "trainer.epochs=20", "trainer=cpu"]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def unbroken(seed=0):
    Job(*COMMAND, f"seed={seed}", "output_dir=whole", f"hydra.run.dir=whole/{seed}").succeed()
    return outcome(f"whole/{seed}")


def wait_until(condition):
    deadline = time.monotonic() + 420
    while not condition():
        assert time.monotonic() < deadline, "\n".join(
            path.read_text() for path in Path().rglob("*.out")
        )
        time.sleep(0.2)


def wait_for_an_epoch(folder):
    wait_until(
        lambda: (
            Path(folder, "run.log").exists() and "Epoch 1/" in Path(folder, "run.log").read_text()
        )
    )


def preempt():
    subprocess.run(
        ["srun", "--partition=urgent", "--cpus-per-task=4", "true"], check=True, timeout=120
    )


def submit(*options, overrides=(), pause):
    command = [
        "sbatch",
        "--parsable",
        "--gpus-per-node=0",
        *options,
        ROOT / "scripts/job.sbatch",
        *COMMAND,
        *overrides,
    ]
    return subprocess.check_output(
        command, text=True, env=os.environ | {"PAUSE": str(pause)}
    ).strip()


def finish(folder, signal):
    wait_until(lambda: Path(folder, "metrics.json").exists())
    log = Path(folder, "run.log").read_text()
    assert f"Stopped by {signal}" in log
    assert "Resuming at step" in log
    return outcome(folder)


@pytest.mark.parametrize("event", ["preemption", "time limit"])
def test_a_submitit_sweep_survives(event):
    limit = ["hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=50"] * (
        event == "time limit"
    )
    launcher = [
        "hydra/launcher=slurm",
        "hydra.launcher.partition=main",
        "hydra.launcher.cpus_per_task=2",
        *limit,
    ]
    command = ["uqrun", "-m", *launcher, *COMMAND, "seed=0,1", "hydra.sweep.dir=sweep"]
    with subprocess.Popen(command, env=os.environ | {"PAUSE": "1.3" if limit else "0.3"}) as sweep:
        if not limit:
            for number in range(2):
                wait_for_an_epoch(f"sweep/{number}")
            preempt()
        assert sweep.wait(600) == 0
    assert read("sweep/summary.json")["finished"] == 2
    for seed in range(2):
        assert finish(f"sweep/{seed}", "SIGUSR2" if limit else "SIGTERM") == unbroken(seed)


def test_the_sbatch_template_survives_a_preemption():
    folder = f"outputs/slurm-{submit(pause=0.2)}"
    wait_for_an_epoch(folder)
    preempt()
    assert finish(folder, "SIGTERM") == unbroken()


def test_an_sbatch_array_survives_its_time_limit():
    job = submit("--array=0-1", "--cpus-per-task=2", "--time=2", "--signal=USR2@50", pause=1.3)
    for seed in range(2):
        assert finish(f"outputs/slurm-{job}/{seed}", "SIGUSR2") == unbroken(seed)


@pytest.fixture
def unusable_gpu():
    """Gives the node a GPU that is only an empty file."""
    settings = Path(os.environ["SLURM_CONF"])
    settings.with_name("card0").touch()
    settings.with_name("gres.conf").write_text(f"Name=gpu File={settings.with_name('card0')}\n")
    if "Gres=" not in settings.read_text():
        settings.write_text(
            settings.read_text().replace(" State=UNKNOWN", " Gres=gpu:1 State=UNKNOWN")
        )
        subprocess.run(["scontrol", "reconfigure"], check=True)


@pytest.mark.usefixtures("unusable_gpu")
def test_both_examples_ask_for_a_gpu_and_stop_if_it_is_of_no_use(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert subprocess.run(
        ["sbatch", "--wait", ROOT / "scripts/job.sbatch", *TRIPWIRE], timeout=120
    ).returncode
    assert subprocess.run(
        ["uqrun", "-m", "hydra/launcher=slurm", *TRIPWIRE], timeout=180
    ).returncode
    causes = [read(path)["cause"] for path in Path("outputs").rglob("status.json")]
    assert ["was given a GPU" in cause for cause in causes] == [True, True]


def test_slurm_tasks_are_ranks():
    job = submit("--ntasks=2", "--cpus-per-task=2", overrides=["trainer=ddp"], pause=0.2)
    wait_for_an_epoch(f"outputs/slurm-{job}")
    preempt()
    finish(f"outputs/slurm-{job}", "SIGTERM")
    assert read(f"outputs/slurm-{job}/metrics.json")["environment"]["ranks"] == 2

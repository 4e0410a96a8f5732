"""Ranks that fail, die, hang or never come. No job may wait for ever, or lose a healthy one."""

import os
import signal
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch.distributed as dist
from commands import ROADS, read, refused
from processes import TRIPWIRE, Job, meeting_place, start_ranks

from uqrun.data.readers.toy_roads import ToyRoads
from uqrun.runtime import rendezvous, watchdog

HERE = [*TRIPWIRE, "hydra.run.dir=run"]

FOR_EVER = 1000


def hurried(leaders_download=0, other_rank=None):
    """The watchdog at ten times its speed. Rank 1 calls `other_rank` as it reads the data."""
    watchdog.TICK_SECONDS /= 10
    read_data = ToyRoads.list_splits

    def slow_read(*arguments):
        print("reading", flush=True)
        if os.environ["RANK"] == "0":
            time.sleep(leaders_download)
        elif other_rank:
            other_rank()
        return read_data(*arguments)

    ToyRoads.list_splits = slow_read


def raise_an_error():
    raise ValueError("a planted fault")


def die():
    signal.raise_signal(signal.SIGKILL)


def status():
    return read("run/status.json")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (raise_an_error, "Rank 1: ValueError: a planted fault"),
        (die, "Rank 1 has stopped answering"),
    ],
)
def test_a_failed_rank_ends_a_leader_that_is_busy(fault, cause):
    leader, other = start_ranks(2, *HERE, prepare=partial(hurried, FOR_EVER, fault))
    assert leader.wait() == 1
    assert other.wait()
    assert status()["state"] == "failed"
    assert cause in status()["cause"]
    assert "Traceback" not in leader.output


def test_a_rank_that_freezes_in_training_ends_the_others():
    """Its connections stay open, so the others' collectives notice nothing, as under NCCL."""
    *others, frozen = start_ranks(3, *HERE, prepare=hurried, last={"TRIP": "SIGSTOP@4"})
    assert [job.wait() for job in others] == [1, 1]
    frozen.process.kill()
    assert status()["state"] == "failed"
    assert "has stopped answering" in status()["cause"]


def test_a_rank_that_is_killed_in_training_is_explained():
    leader, _ = start_ranks(2, *HERE, last={"TRIP": "SIGKILL@4"})
    assert leader.wait() == 1
    assert "may have been killed" in status()["cause"]


def test_a_fault_in_one_ranks_settings_ends_the_other():
    place = meeting_place(2)
    leader = Job("trainer=ddp", *HERE, prepare=hurried, RANK=0, **place)
    other = Job("trainer=ddp", *HERE, "weights=absent.pth", prepare=hurried, RANK=1, **place)
    assert (leader.wait(), other.wait()) == (1, 1)
    assert "Rank 1: weights: there is no file absent.pth" in status()["cause"]


def arriving_in(seconds, leaders_download=0):
    rendezvous.ARRIVAL_TIMEOUT = timedelta(seconds=seconds)
    hurried(leaders_download)


@pytest.mark.slow
def test_ranks_wait_for_the_leader_past_every_time_limit():
    for job in start_ranks(2, *HERE, prepare=partial(arriving_in, 5, leaders_download=6)):
        job.succeed()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_never_arrives_gives_an_error(rank):
    job = Job("trainer=ddp", *HERE, prepare=partial(arriving_in, 1), RANK=rank, **meeting_place(2))
    assert job.wait() == 1
    assert "Error: The 2 ranks did not all meet at 127.0.0.1:" in job.output
    assert "Traceback" not in job.output


def test_sigterm_ends_a_wait_for_a_rank_to_arrive():
    job = Job("trainer=ddp", *HERE, prepare=announcing_the_rendezvous, RANK=0, **meeting_place(2))
    job.wait_for("meeting")
    time.sleep(0.5)
    job.process.terminate()
    assert job.wait() == 128 + signal.SIGTERM
    assert status()["state"] == "interrupted"


def announcing_the_rendezvous():
    hurried()
    original = dist.rendezvous

    def announced(*arguments, **options):
        print("meeting", flush=True)
        return original(*arguments, **options)

    dist.rendezvous = announced


def test_sigterm_ends_a_rank_that_waits_in_a_collective():
    leader, other = start_ranks(2, *HERE, prepare=partial(hurried, FOR_EVER, dist.barrier))
    other.wait_for("reading")
    time.sleep(0.5)
    other.process.terminate()
    assert other.wait() == 128 + signal.SIGTERM
    assert leader.wait() == 1
    assert status()["cause"] == "Rank 1: stopped by SIGTERM"


def test_the_port_has_a_default():
    place = meeting_place(2)
    job_id = (place.pop("MASTER_PORT") - 20_000) % 10_000
    for job in [
        Job("trainer=ddp", *ROADS, RANK=rank, SLURM_JOB_ID=job_id, **place) for rank in (0, 1)
    ]:
        job.succeed()
    assert len(list(Path("outputs").glob("*/metrics.json"))) == 1


def test_ranks_that_cannot_connect_are_told_which_variable_to_set():
    leader, other = start_ranks(2, *HERE, prepare=hurried, last={"GLOO_SOCKET_IFNAME": "absent0"})
    assert (leader.wait(), other.wait()) == (1, 1)
    assert "Set GLOO_SOCKET_IFNAME" in status()["cause"]


def test_ranks_need_a_distributed_trainer(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "Add trainer=ddp" in refused(*ROADS)

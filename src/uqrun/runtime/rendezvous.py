"""How the ranks find each other. Arriving has a short time limit, and working together has none."""

import atexit
import os
import subprocess
from datetime import timedelta
from functools import cache

import torch
import torch.distributed as dist

from uqrun.errors import Refusal, first_line
from uqrun.runtime.ranks import Place

# Importing torch from a cluster's shared disk can take one node minutes longer than another.
ARRIVAL_TIMEOUT = timedelta(minutes=4)
# Ranks wait while the leader downloads, or while another job trains their network. That one of
# them has died is for the watchdog to notice.
COLLECTIVE_TIMEOUT = timedelta(days=7)


@cache
def meet(place: Place) -> dist.Store:
    """The ranks' key-value store, once they have all arrived."""
    address = _set_address()
    try:
        store, _, _ = next(
            dist.rendezvous("env://", place.rank, place.world, timeout=ARRIVAL_TIMEOUT)
        )
        # torchrun keeps its store when it restarts the ranks.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = dist.PrefixStore(f"uqrun/{attempt}", store)
        store.set(f"arrived/{place.rank}", "yes")
        store.wait([f"arrived/{rank}" for rank in range(place.world)], ARRIVAL_TIMEOUT)
    except dist.DistError as error:
        cause = first_line(error)
        raise Refusal(
            f"The {place.world} ranks did not all meet at {address} ({cause}). Check that each "
            "was started and can reach that address; MASTER_ADDR and MASTER_PORT change it."
        ) from error
    return store


def start_process_group(place: Place, device: torch.device) -> None:
    """Once in a process, so that the jobs of a sweep share it."""
    if dist.is_initialized():
        return
    store = dist.PrefixStore("collectives", meet(place))
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    try:
        dist.init_process_group(
            backend,
            store=store,
            rank=place.rank,
            world_size=place.world,
            timeout=COLLECTIVE_TIMEOUT,
        )
    except RuntimeError as error:
        cause = first_line(error)
        raise Refusal(
            f"The ranks could not connect to each other ({cause}). Set GLOO_SOCKET_IFNAME and "
            "NCCL_SOCKET_IFNAME to the network interface that joins the nodes, such as ib0."
        ) from error
    atexit.register(dist.destroy_process_group)  # a job that fails leaves before this runs


def _set_address() -> str:
    """Fill in what torchrun would have set."""
    env = os.environ
    if "MASTER_ADDR" not in env and "SLURM_STEP_NODELIST" in env:
        command = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        env["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    if "MASTER_ADDR" not in env:
        raise Refusal(
            "RANK and WORLD_SIZE are set, but MASTER_ADDR is not. Set it to rank 0's host."
        )
    # Jobs, and steps of one job, may share a node.
    job = int(env.get("SLURM_JOB_ID", 0))
    step = int(env.get("SLURM_STEP_ID", 0))
    env.setdefault("MASTER_PORT", str(20_000 + (job + 997 * step) % 10_000))
    return f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}"

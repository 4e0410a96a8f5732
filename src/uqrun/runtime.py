"""The device, mixed precision, random seeds and communication between ranks."""

import atexit
import os
import random
import subprocess
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from uqrun import ranks
from uqrun.errors import Refusal
from uqrun.files import digest

T = TypeVar("T")


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str = "fp32"
    rank: int = 0
    world: int = 1

    @property
    def leader(self) -> bool:
        return self.rank == 0

    def describe(self) -> dict[str, object]:
        found = {"torch": torch.__version__, "device": "cpu", "precision": self.precision, "ranks": self.world}
        if self.device.type == "cuda":
            found |= {"device": torch.cuda.get_device_name(), "peak_bytes": torch.cuda.max_memory_allocated()}
        return found

    def autocast(self) -> torch.autocast:
        # The cache of cast weights goes stale when a method swaps them, and CUDA graphs forbid it.
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.precision != "fp32", cache_enabled=False)

    def seed(self, *stage: object) -> None:
        """Seed every generator from the name of a stage, so that no stage depends on what ran before it."""
        seed = int(digest(stage), 16) >> 1
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def sum(self, tensor: Tensor) -> Tensor:
        """Add a tensor up over the ranks, in place."""
        if self.world > 1:
            dist.all_reduce(tensor)
        return tensor

    def any(self, flag: bool) -> bool:
        return flag if self.world == 1 else bool(self.sum(torch.tensor(int(flag))))

    def gather(self, value: T) -> list[T]:
        """Every rank's value. Tensors in it must be on the CPU."""
        values = [value] * self.world
        if self.world > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: Any) -> Any:
        """The leader's value. Tensors in it must be on the CPU."""
        box = [value]
        if self.world > 1:
            dist.broadcast_object_list(box)
        return box[0]


def start(device: str = "auto", precision: str = "auto", distributed: bool = False) -> Runtime:
    """Choose the device and the precision, and join the other ranks."""
    rank, world, local_rank = ranks.place(distributed)
    if world > 1 and not distributed:
        raise Refusal(f"This is one of {world} ranks, but the trainer is not distributed. Add trainer=ddp.")
    chosen = _choose_device(device, local_rank)
    if precision == "auto" and chosen.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if world > 1 and not dist.is_initialized():
        _join(rank, world, chosen)
    return Runtime(chosen, "fp32" if precision == "auto" else precision, rank, world)


def _choose_device(name: str, local_rank: int) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    count = torch.cuda.device_count()
    # SLURM may show each task only its own card.
    index = int(name.partition(":")[2] or local_rank % max(count, 1))
    if index >= count:
        raise Refusal(f"trainer.device={name}, but torch sees {count} CUDA devices. Use trainer=cpu or trainer=auto.")
    torch.cuda.set_device(index)
    torch.cuda.reset_peak_memory_stats()
    return torch.device("cuda", index)


def _join(rank: int, world: int, device: torch.device) -> None:
    env = os.environ
    if "MASTER_ADDR" not in env and "SLURM_STEP_NODELIST" in env:
        hosts = subprocess.check_output(["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]], text=True)
        env["MASTER_ADDR"] = hosts.split()[0]
        env.setdefault("MASTER_PORT", str(20_000 + int(env["SLURM_JOB_ID"]) % 10_000))
    # Ranks wait here while another job trains their network, which may take days.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, rank=rank, world_size=world, timeout=timedelta(days=7))
    atexit.register(dist.destroy_process_group)

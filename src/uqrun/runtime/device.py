"""The device, mixed precision, random seeds and communication between ranks."""

import random
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

from uqrun.errors import Refusal
from uqrun.runtime import cuda, ranks, rendezvous
from uqrun.storage.files import digest


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str = "fp32"
    rank: int = 0
    world: int = 1

    @property
    def leader(self) -> bool:
        return self.rank == 0

    @property
    def on_cuda(self) -> bool:
        return self.device.type == "cuda"

    def __str__(self) -> str:
        if self.on_cuda:
            hardware = f"{torch.cuda.get_device_name()} ({self.device})"
        else:
            hardware = f"the CPU ({torch.get_num_threads()} threads)"
        ranks = f", {self.world} ranks" if self.world > 1 else ""
        return f"{hardware}{ranks}, in {self.precision}"

    def describe(self) -> dict[str, object]:
        """For the `environment` of metrics.json."""
        description: dict[str, object] = {
            "torch": torch.__version__,
            "device": "cpu",
            "precision": self.precision,
            "ranks": self.world,
        }
        if self.on_cuda:
            description["device"] = torch.cuda.get_device_name()
            description["peak_bytes"] = torch.cuda.max_memory_allocated()
        return description

    def set_switches(self) -> None:
        if self.on_cuda:
            # By default cuDNN rounds the inputs of a float32 convolution to TF32's 10 bits.
            torch.backends.cudnn.allow_tf32 = self.precision != "fp32"

    def autocast(self) -> torch.autocast:
        # The cache of cast weights goes stale when a method swaps them, and CUDA graphs forbid it.
        return torch.autocast(
            self.device.type,
            dtype=torch.float16 if self.precision == "fp16" else torch.bfloat16,
            enabled=self.precision != "fp32",
            cache_enabled=False,
        )

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """In fp32, take CUDA's slower kernels that add in a fixed order, so that runs repeat."""
        already = torch.are_deterministic_algorithms_enabled()
        if already or not self.on_cuda or self.precision != "fp32":
            yield
            return
        torch.use_deterministic_algorithms(mode=True, warn_only=True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(mode=False)

    def seed(self, *stage: object) -> None:
        """Seed every generator from a stage's name, so that it depends on no earlier stage."""
        self._seed_all(int(digest(stage), 16) >> 1)

    def rewind(self) -> None:
        """Put every generator back to where the last `seed` left it."""
        self._seed_all(torch.initial_seed())

    def _seed_all(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if self.on_cuda:
            torch.cuda.manual_seed(seed)

    def sum(self, tensor: Tensor) -> Tensor:
        """Add a tensor up over the ranks, in place."""
        if self.world > 1:
            dist.all_reduce(tensor)
        return tensor

    def any(self, flag: bool) -> bool:
        """Whether any rank's flag is set. It goes between the hosts, so no device is waited for."""
        if self.world == 1:
            return flag
        return bool(self.sum(torch.tensor(int(flag))))

    def barrier(self) -> None:
        self.any(flag=False)

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value. Tensors in it must be on the CPU."""
        values = [value] * self.world
        if self.world > 1:
            dist.all_gather_object(values, value)
        return values

    def gather_lists[T](self, values: list[T]) -> list[T]:
        """Every rank's list, joined."""
        return [*of_rank for of_rank in self.gather(values)]

    def from_leader[T](self, compute: Callable[[], T]) -> T:
        """Only the leader computes the value, and all get it. Tensors in it must be on the CPU."""
        box: list[Any] = [compute() if self.leader else None]
        if self.world > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def own_share[Items: (list, np.ndarray)](self, items: Items) -> Items:
        return items[self.rank :: self.world]

    def progress_bar[T](self, items: Iterable[T], title: str, total: int, done: int = 0) -> tqdm[T]:
        """It shows only on the leader, and only on a terminal."""
        hidden = None if self.leader else True
        return tqdm(items, desc=title, total=total, initial=done, leave=False, disable=hidden)


def start(device: str, precision: str, place: ranks.Place, scored_in: str | None = None) -> Runtime:
    """Choose the device and the precision, and join the other ranks.

    For the weights of a finished run, `auto` follows the precision that it was `scored_in`.
    """
    chosen = cuda.choose_device(device, place.local_rank)
    if scored_in and precision == "auto":
        precision = _precision_like(scored_in, chosen)
    runtime = Runtime(chosen, _choose_precision(precision, chosen), place.rank, place.world)
    runtime.set_switches()
    if place.world > 1:
        rendezvous.start_process_group(place, chosen)
        _require_own_cards(runtime)
    return runtime


@contextmanager
def left_as_it_was() -> Iterator[None]:
    """For calls from a user's program: its generators and torch's switches are put back."""
    of_python = random.getstate()
    of_numpy = np.random.get_state()
    allows_tf32 = torch.backends.cudnn.allow_tf32
    cards = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    current_card = torch.cuda.current_device() if cards else None
    try:
        with torch.random.fork_rng(cards):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        torch.backends.cudnn.allow_tf32 = allows_tf32
        if current_card is not None:
            torch.cuda.set_device(current_card)


def _choose_precision(precision: str, device: torch.device) -> str:
    if precision != "auto":
        return precision
    if _has_bf16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def _precision_like(scored_in: str, device: torch.device) -> str:
    """That of an earlier run, or fp32 if this device would crawl in it."""
    is_quick = {"fp32": True, "bf16": _has_bf16(device), "fp16": device.type == "cuda"}
    return scored_in if is_quick[scored_in] else "fp32"


def _has_bf16(device: torch.device) -> bool:
    """In hardware. Emulating it is far slower than fp32."""
    if device.type == "cuda":
        return cuda.supports_bf16()
    uses_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return uses_avx512 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _require_own_cards(runtime: Runtime) -> None:
    card = None
    if runtime.on_cuda:
        uuid = torch.cuda.get_device_properties(runtime.device).uuid
        card = f"the GPU {uuid} of {socket.gethostname()}"
    cards = runtime.gather(card)
    if any(cards) and not all(cards):
        raise Refusal(f"Rank {cards.index(None)} has no GPU, and others do. Give each rank one.")
    for rank, card in enumerate(cards):
        if card and cards.index(card) < rank:
            raise Refusal(
                f"Ranks {cards.index(card)} and {rank} would share {card}. Give each rank its own: "
                "in SLURM, set --gpus-per-node to --ntasks-per-node; in torchrun, set "
                "--nproc-per-node=gpu. Leave trainer.device without a number."
            )

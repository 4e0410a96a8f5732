"""Choosing a CUDA card, and explaining why one that the job was given cannot be used."""

import os
from pathlib import Path

import torch

from uqrun.errors import Refusal, first_sentence

DEVICE_FILES = Path("/dev")
OLDER_BUILD = (
    "install torch's CUDA 12.6 build: "
    "uv pip install --reinstall --torch-backend=cu126 torch torchvision"
)
OR_THE_CPU = "To use the CPU on purpose, add trainer=cpu (--device cpu in uqrun-predict)."


def choose_device(name: str, local_rank: int) -> torch.device:
    """`name` is auto, cpu, cuda or cuda:N. `auto` takes the CPU only where no GPU was given."""
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return _open_card(name, local_rank)
    if name != "auto":
        raise Refusal(f"trainer.device={name} needs a GPU. {_why_no_cuda()} {OR_THE_CPU}")
    if sign := _sign_of_a_gpu():
        raise Refusal(
            f"This job was given a GPU ({sign}), but torch cannot use it. "
            f"{_why_no_cuda()} {OR_THE_CPU}"
        )
    return torch.device("cpu")


def supports_bf16() -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False)


def _open_card(name: str, local_rank: int) -> torch.device:
    count = torch.cuda.device_count()
    _, _, number = name.partition(":")
    # SLURM may show each task only its own card. Ranks that do share one are refused later.
    index = int(number) if number else local_rank % count
    if index >= count:
        raise Refusal(f"trainer.device={name}, but torch sees {count} CUDA devices. {OR_THE_CPU}")
    device = torch.device("cuda", index)
    try:
        torch.cuda.set_device(index)
        torch.ones(1, device=device).add(1).item()  # a card can be seen and yet run no kernel
    except RuntimeError as error:
        cause = _why_no_kernel(index, error)
        raise Refusal(f"torch cannot use the GPU {device}. {cause} {OR_THE_CPU}") from error
    torch.cuda.reset_peak_memory_stats()
    return device


def _sign_of_a_gpu() -> str | None:
    """What shows that this process is meant to have a GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1", "NoDevFiles"):  # the ways in which users and SLURM hide every card
        return None
    if visible:
        return f"CUDA_VISIBLE_DEVICES={visible}"
    if "SLURM_JOB_ID" in os.environ:  # the node's own cards may all belong to other jobs
        count = os.environ.get("SLURM_GPUS_ON_NODE", "0")
        return None if count == "0" else f"SLURM_GPUS_ON_NODE={count}"
    return next(map(str, DEVICE_FILES.glob("nvidia[0-9]*")), None)


def _why_no_cuda() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build for the CPU alone: install a CUDA build."
    try:
        torch.cuda.init()
        said = "no device was found"
    except RuntimeError as error:
        said = first_sentence(error)
    if "too old" in said or "insufficient" in said:
        return (
            f"The NVIDIA driver is too old for this torch, which needs CUDA {torch.version.cuda}. "
            f"Update the driver, or {OLDER_BUILD}."
        )
    return (
        f"CUDA says: {said}. Check that nvidia-smi works here, and that a container was started "
        "with its GPUs (--gpus all in Docker, --nv in Apptainer)."
    )


def _why_no_kernel(index: int, error: RuntimeError) -> str:
    if "no kernel image" not in str(error):
        return f"CUDA says: {first_sentence(error)}. See in nvidia-smi if another job holds it."
    major, minor = torch.cuda.get_device_capability(index)
    cure = OLDER_BUILD if (major, minor) < (7, 5) else "install a later build of torch"
    return (
        f"This build has no kernels for the {torch.cuda.get_device_name(index)} "
        f"(compute capability {major}.{minor}). Ask for another card, or {cure}."
    )

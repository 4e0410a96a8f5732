"""Making the one training step faster: its memory layout, torch.compile, and a CUDA graph."""

import gc
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from uqrun.errors import Refusal
from uqrun.runtime import Runtime
from uqrun.task import Task

Step = Callable[[Tensor, Tensor], None]
F = TypeVar("F", bound=Callable[..., Any])

# In a prototype on an H100, compiling a U-Net took 40 s and saved 5 ns a pixel, so it paid from 8e9 pixels on.
COMPILE_FROM_PIXELS = 3e10


def prefers_channels_last(network: nn.Module, task: Task, device: torch.device) -> bool:
    """On the CPU it speeds up pooling, but slows the backward pass of a U-Net and of a narrow batch norm."""
    narrow = any(isinstance(module, nn.BatchNorm2d) and module.num_features % 8 for module in network.modules())
    return device.type == "cuda" or not (task.segmentation or narrow)


def is_built_in(*parts: object) -> bool:
    """Only for uqrun's own small networks and losses is it known that a step does nothing but tensor operations."""
    modules = [type(part).__module__ for part in parts]
    return all(module.startswith("uqrun.") and module != "uqrun.models.libraries" for module in modules)


def plan(setting: str | bool, runtime: Runtime, built_in: bool, pixels: float) -> tuple[bool, bool]:
    """Whether to compile, and whether to capture a graph. Decided by the job's size, so that runs repeat."""
    known_gain = runtime.device.type == "cuda" and built_in and runtime.world == 1 and setting not in ("off", False)
    compiles = setting in ("on", True) or (known_gain and pixels >= COMPILE_FROM_PIXELS)
    return compiles, known_gain and runtime.precision != "fp16"


def compiled(function: F) -> F:
    """Where compiling fails, as on a node with no C compiler, torch warns and runs the function as it is."""
    import torch._dynamo

    return torch._dynamo.config.patch(suppress_errors=True)(torch.compile(function))


class Graphed:
    """Replays a whole step as one CUDA graph, since small steps are bound by their launches.

    The warm-up steps are real ones, and a batch of another size runs as it is.
    """

    def __init__(self, step: Step, batch_size: int) -> None:
        self.step, self.batch_size, self.stream = step, batch_size, torch.cuda.Stream()
        self.graph, self.inputs, self.calls = torch.cuda.CUDAGraph(), list[Tensor](), 0

    def __call__(self, images: Tensor, labels: Tensor) -> None:
        usual = len(images) == self.batch_size
        self.calls += usual
        if usual and self.calls > 3:
            self.inputs = self.inputs or self._capture(images.clone(), labels.clone())
            self.inputs[0].copy_(images)
            self.inputs[1].copy_(labels)
            self.graph.replay()
        else:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(images, labels)
            torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, images: Tensor, labels: Tensor) -> list[Tensor]:
        gc.collect()  # an earlier graph that is collected during a capture breaks it
        try:
            # Other threads may be pinning the next batches meanwhile.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.step(images, labels)
        except RuntimeError as error:  # a failed capture leaves the stream and the generator unusable
            raise Refusal(
                f"The step could not be captured as a CUDA graph ({error}). Set trainer.compile=off."
            ) from error
        return [images, labels]

"""Making the one training step faster: its memory layout, torch.compile, and a CUDA graph."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

from uqrun.runtime import Runtime
from uqrun.task import Task

log = logging.getLogger(__name__)

Step = Callable[[Tensor, Tensor], None]

# Compiling a U-Net takes about 40 s and saves about 5 ns a pixel on an H100, so it pays from 8e9 pixels on.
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
    compiled = setting in ("on", True) or (known_gain and pixels >= COMPILE_FROM_PIXELS)
    return compiled, known_gain and runtime.precision != "fp16"


class Graphed:
    """Replays a whole step as one CUDA graph, since small steps are bound by their launches.

    The warm-up steps are real ones, and a batch of another size runs as it is.
    """

    def __init__(self, step: Step) -> None:
        self.step, self.stream = step, torch.cuda.Stream()
        self.inputs: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls = 0

    def __call__(self, images: Tensor, labels: Tensor) -> None:
        self.inputs = self.inputs or [images.clone(), labels.clone()]
        usual = images.shape == self.inputs[0].shape
        self.calls += usual
        if usual and self.calls == 4:
            self._capture()
        if usual and self.graph:
            self.inputs[0].copy_(images)
            self.inputs[1].copy_(labels)
            self.graph.replay()
        else:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(images, labels)
            torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            # Other threads may be pinning the next batches meanwhile.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.step(*self.inputs)
            self.graph = graph
        except RuntimeError as error:
            log.warning("The training step could not be captured, and runs without a CUDA graph: %s", error)

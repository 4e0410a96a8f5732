"""Making the training step faster: its memory layout, torch.compile, and a CUDA graph.

A speed-up that fails is dropped, and the training goes on as if it had never been tried.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.errors import first_line
from uqrun.runtime.device import Runtime

log = logging.getLogger(__name__)

Forward = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # a batch's loss, and its weight
Step = Callable[[Forward, Tensor, Tensor], None]

# In a prototype on an H100, compiling a U-Net took 40 s and saved 5 ns a pixel, so it paid from 8e9
# pixels on.
COMPILE_FROM_PIXELS = 3e10
WARM_UP_STEPS = 3


def prefers_channels_last(network: nn.Module, task: Task, device: torch.device) -> bool:
    """On the CPU it speeds up pooling, but slows the backward pass of U-Nets and narrow norms."""
    if device.type == "cuda":
        return True
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    has_narrow_norm = any(norm.num_features % 8 for norm in norms)
    return not (task.segmentation or has_narrow_norm)


def is_capturable(*parts: object) -> bool:
    """Only of uqrun's and torch's own classes is it known that they do nothing but tensor work."""
    packages = {type(part).__module__.partition(".")[0] for part in parts}
    return packages <= {"uqrun", "torch"}


@dataclass(frozen=True)
class SpeedUps:
    compile: bool
    graph: bool


def choose(setting: str | bool, runtime: Runtime, *, capturable: bool, pixels: float) -> SpeedUps:
    """Decided by the job's size, never by a clock, so that runs repeat."""
    if setting in ("off", False):
        return SpeedUps(compile=False, graph=False)
    sure_to_gain = runtime.on_cuda and capturable and runtime.world == 1
    return SpeedUps(
        compile=setting in ("on", True) or (sure_to_gain and pixels >= COMPILE_FROM_PIXELS),
        graph=sure_to_gain and runtime.precision != "fp16",  # the fp16 scaler decides on the host
    )


class CompiledStep:
    """The step with its forward pass compiled, for as long as that works.

    Compiling happens late and more than once: in the backward pass, and for each batch size.
    """

    def __init__(self, step: Step, forward: Forward, network: nn.Module, runtime: Runtime) -> None:
        self._step = step
        self._plain = forward
        self._compiled: Forward | None = torch.compile(forward)
        self._network = network
        self._runtime = runtime
        self._proven_sizes: set[int] = set()

    def __call__(self, images: Tensor, labels: Tensor) -> None:
        if self._compiled is not None and len(images) not in self._proven_sizes:
            if self._try(self._compiled, images, labels):
                self._proven_sizes.add(len(images))
                return
            self._compiled = None
        self._step(self._plain if self._compiled is None else self._compiled, images, labels)

    def _try(self, compiled: Forward, images: Tensor, labels: Tensor) -> bool:
        """A step that fails has changed only the generators and the running statistics."""
        saved = [(buffer, buffer.clone()) for buffer in self._network.buffers()]
        try:
            self._step(compiled, images, labels)
        except Exception as error:  # if the fault is the network's, the plain step shows it too
            log.warning("Training goes on without compiling, which failed: %s", _summary(error))
            for buffer, before in saved:
                buffer.copy_(before)
            self._runtime.rewind()
            return False
        return True


class GraphedStep:
    """Replays a whole step as one CUDA graph, since small steps are bound by their launches.

    A graph keeps a step's memory to itself, so it is released before anything else runs: a batch
    of another size, or validation. Capturing it again costs about one plain step in each epoch.
    """

    def __init__(
        self, step: Callable[[Tensor, Tensor], None], batch_size: int, runtime: Runtime
    ) -> None:
        self._step = step
        self._batch_size = batch_size
        self._runtime = runtime
        self._stream = torch.cuda.Stream()
        self._plain_steps = 0
        self._failed = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, images: Tensor, labels: Tensor) -> None:
        if len(images) != self._batch_size:
            self.release()
        elif self._plain_steps < WARM_UP_STEPS:
            self._plain_steps += 1
        elif not (self._graph or self._failed):
            self._capture(images, labels)

        if self._graph:
            self._images.copy_(images)
            self._labels.copy_(labels)
            self._graph.replay()
        else:
            self._run_plain(images, labels)

    def release(self) -> None:
        if self._graph:
            self._graph.reset()
            self._graph = None
            torch.cuda.empty_cache()

    def _run_plain(self, images: Tensor, labels: Tensor) -> None:
        """On the stream that captures, so that the libraries set themselves up for that one."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(images, labels)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, images: Tensor, labels: Tensor) -> None:
        self._images = images.clone()
        self._labels = labels.clone()
        graph = torch.cuda.CUDAGraph()
        pool = torch.cuda.graph_pool_handle()
        try:
            with (
                torch.cuda.stream(self._stream),  # a failed capture does not put the stream back
                # Other threads may be pinning the next batches meanwhile.
                torch.cuda.graph(
                    graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"
                ),
            ):
                self._step(self._images, self._labels)
            self._graph = graph
        except Exception as error:
            log.warning("Training goes on without a CUDA graph, which failed: %s", _summary(error))
            self._failed = True
            graph.reset()
            self._recover(pool)

    def _recover(self, pool: tuple[int, int]) -> None:
        """A capture that CUDA broke off leaves torch's allocator and generator still capturing."""
        index = self._runtime.device.index
        with suppress(RuntimeError):  # this one was ended after all
            torch._C._cuda_endAllocateToPool(index, pool)
        generator = torch.cuda.default_generators[index]
        generator.graphsafe_set_state(generator.clone_state())
        self._runtime.rewind()


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)}"

"""Making the training step faster: its memory layout, torch.compile, and a CUDA graph.

A speed-up that fails is dropped, and the training goes on as if it had never been tried.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.errors import with_its_type
from uqrun.models.copies import shared_modules
from uqrun.runtime.device import Runtime

log = logging.getLogger(__name__)

Forward = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # a batch's loss, and its weight
Step = Callable[[Forward, Tensor, Tensor], None]

# In a prototype on an H100, compiling a U-Net took 40 s and saved 5 ns a pixel, so it paid from 8e9
# pixels on.
COMPILE_FROM_PIXELS = 3e10


def prefers_channels_last(network: nn.Module, task: Task, runtime: Runtime) -> bool:
    """On the CPU it slows the backward pass of narrow norms, and in float32 that of U-Nets."""
    if shared_modules(network):  # only a head trains
        return False
    if runtime.on_cuda:
        return True
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    has_narrow_norm = any(norm.num_features % 8 for norm in norms)
    is_slowed = has_narrow_norm or (task.segmentation and runtime.precision == "fp32")
    return not is_slowed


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
            with warnings.catch_warnings():
                # The compiler warns that it skips the cache of `scale_and_offset`, which is pure.
                warnings.filterwarnings("ignore", r"(?s).*lru_cache.*scale_and_offset\(")
                self._step(compiled, images, labels)
        except Exception as error:  # if the fault is the network's, the plain step shows it too
            log.warning(
                "Training goes on without compiling, which failed: %s", with_its_type(error)
            )
            for buffer, before in saved:
                buffer.copy_(before)
            self._runtime.rewind()
            return False
        return True

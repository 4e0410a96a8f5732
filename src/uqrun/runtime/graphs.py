"""Replaying a step as one CUDA graph, since small steps are bound by their launches."""

import logging
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from uqrun.errors import with_its_type
from uqrun.runtime.device import Runtime

log = logging.getLogger(__name__)

WARM_UP_STEPS = 3


def is_capturable(*parts: object) -> bool:
    """Only of uqrun's and torch's own classes is it known that they do nothing but tensor work."""
    packages = {type(part).__module__.partition(".")[0] for part in parts}
    return packages <= {"uqrun", "torch"}


class GraphedStep[T]:
    """If the capture fails, the step runs plainly. Each replay overwrites what the last returned.

    A graph keeps a step's memory to itself, so it is released before a batch of another size runs.
    Capturing it again costs about one plain step.
    """

    def __init__(
        self, step: Callable[..., T], batch_size: int, runtime: Runtime, activity: str
    ) -> None:
        self.batch_size = batch_size
        self._step = step
        self._runtime = runtime
        self._activity = activity
        self._stream = torch.cuda.Stream()
        self._plain_steps = 0
        self._failed = False
        self._graph: torch.cuda.CUDAGraph | None = None

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self, *inputs: Tensor) -> T:
        if len(inputs[0]) != self.batch_size:
            self.release()
        elif self._plain_steps < WARM_UP_STEPS:
            self._plain_steps += 1
        elif not (self._graph or self._failed):
            self._capture(inputs)

        if not self._graph:
            return self._run_plain(inputs)
        for captured, tensor in zip(self._inputs, inputs):
            captured.copy_(tensor)
        self._graph.replay()
        return self._outputs

    def release(self) -> None:
        if self._graph:
            del self._outputs
            self._graph.reset()
            self._graph = None
            torch.cuda.empty_cache()

    def _run_plain(self, inputs: tuple[Tensor, ...]) -> T:
        """On the stream that captures, so that the libraries set themselves up for that one."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._step(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        self._inputs = [tensor.clone() for tensor in inputs]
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
                self._outputs = self._step(*self._inputs)
            self._graph = graph
        except Exception as error:
            cause = with_its_type(error)
            log.warning("%s goes on without a CUDA graph, which failed: %s", self._activity, cause)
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

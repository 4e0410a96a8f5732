"""The sink for `extra_metrics`. They keep their own state, and get no intervals."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from uqrun.core.prediction import Prediction
from uqrun.core.task import Task, is_known
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Sink


class ExtraMetrics(Sink):
    def __init__(
        self, makers: Mapping[str, Callable[[], Any]], task: Task, device: torch.device
    ) -> None:
        self._metrics = {name: make().to(device) for name, make in makers.items()}
        self._task = task

    def update(self, batch: Batch, prediction: Prediction) -> None:
        known = is_known(batch.labels)
        labels = batch.labels[known]
        if len(labels):
            probs = prediction.log_probs.movedim(1, -1)[known].exp()
            for metric in self._metrics.values():
                feed(metric, probs, labels)

    def finish(self) -> None:
        """torchmetrics joins the ranks' states itself."""
        self.values = {
            name: values_of(metric.compute(), self._task) for name, metric in self._metrics.items()
        }


def feed(metric: Any, probs: Tensor, labels: Tensor) -> None:
    """A binary metric takes only the probability of the second class."""
    is_binary = any(kind.__name__.startswith("Binary") for kind in type(metric).__mro__)
    metric.update(probs[:, 1] if is_binary and probs.shape[1] == 2 else probs, labels)


def values_of(computed: Any, task: Task) -> Any:
    """As JSON. A value for each class stands under the class's name."""
    if isinstance(computed, Mapping):
        return {str(key): values_of(value, task) for key, value in computed.items()}
    if isinstance(computed, list | tuple) or (torch.is_tensor(computed) and computed.ndim):
        names = task.classes if len(computed) == len(task.classes) else range(len(computed))
        return values_of(dict(zip(names, computed)), task)
    value = float(computed)
    return value if math.isfinite(value) else None

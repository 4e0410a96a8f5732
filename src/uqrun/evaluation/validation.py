"""The sink for the end of an epoch, which needs only a few cheap metrics."""

import torch

from uqrun.core.counting import add_at
from uqrun.core.prediction import Prediction, at_label
from uqrun.core.task import Task, is_known
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Sink
from uqrun.metrics.accuracy import ByClass
from uqrun.runtime.device import Runtime


class Validation(Sink):
    def __init__(self, task: Task, runtime: Runtime) -> None:
        self._runtime = runtime
        self._nll = torch.zeros((), dtype=torch.float64, device=runtime.device)
        self._counts = self._nll.new_zeros(3, len(task.classes))  # as `ByClass` has them

    def update(self, batch: Batch, prediction: Prediction) -> None:
        known = is_known(batch.labels).double()
        true_class = batch.labels.clamp(min=0)
        right, labelled, predicted = self._counts
        self._nll -= (at_label(prediction.log_probs, batch.labels) * known).sum()
        add_at(right, (true_class,), (prediction.labels == batch.labels).double())
        add_at(labelled, (true_class,), known)
        add_at(predicted, (prediction.labels,), known)

    def finish(self) -> None:
        by_class = ByClass(*self._runtime.sum(self._counts).cpu())
        count = float(by_class.labelled.sum())
        self.nll = float(self._runtime.sum(self._nll)) / count
        self.accuracy = float(by_class.right.sum()) / count
        self.miou = float(by_class.iou.nanmean())

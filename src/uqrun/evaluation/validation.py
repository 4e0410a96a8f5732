"""The sink for the end of an epoch, which needs only two cheap metrics."""

import torch

from uqrun.core.prediction import Prediction, at_label
from uqrun.core.task import is_known
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.loop import Sink
from uqrun.runtime.device import Runtime


class Validation(Sink):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._totals = torch.zeros(3, dtype=torch.float64, device=runtime.device)

    def update(self, batch: Batch, prediction: Prediction) -> None:
        known = is_known(batch.labels)
        nll = -at_label(prediction.log_probs, batch.labels) * known
        right = prediction.labels == batch.labels
        totals = [values.sum(dtype=torch.float64) for values in (known, nll, right)]
        self._totals += torch.stack(totals)

    def finish(self) -> None:
        count, nll, right = self._runtime.sum(self._totals).tolist()
        self.nll = nll / count
        self.accuracy = right / count

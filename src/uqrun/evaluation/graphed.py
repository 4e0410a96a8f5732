"""A batch's draws, their pooling and its scores, as one CUDA graph that serves every set."""

import torch
from torch import Tensor

from uqrun.core.prediction import Prediction, mapped
from uqrun.evaluation.loop import Evaluator, Predict
from uqrun.runtime.graphs import GraphedStep


class GraphedPredict:
    """A set's last batch is filled up, so that nothing has to run beside the graph's memory."""

    def __init__(self, predict: Predict, evaluator: Evaluator) -> None:
        self._step = GraphedStep(predict, evaluator.batch_size, evaluator.runtime, "Scoring")

    def __call__(self, images: Tensor) -> Prediction:
        count = len(images)
        if self._step.is_captured and count < self._step.batch_size:
            filling = images[:1].expand(self._step.batch_size - count, -1, -1, -1)
            images = torch.cat([images, filling])
        prediction = self._step(images)
        if not self._step.is_captured:
            return prediction
        return mapped(lambda tensor: tensor[:count].clone(), prediction)

    def release(self) -> None:
        self._step.release()

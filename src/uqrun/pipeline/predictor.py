"""A method with all that was fitted for it. A run stores this, and `uqrun-predict` restores it."""

from itertools import islice

import torch
from torch import Tensor, nn

from uqrun import scores
from uqrun.config.parts import PredictionParts
from uqrun.core.geometry import normalise
from uqrun.core.prediction import Prediction, pool
from uqrun.core.task import Task
from uqrun.models.builder import example_input
from uqrun.models.weights import State, on_cpu, under_prefix, with_prefix
from uqrun.runtime.device import Runtime
from uqrun.training.trainer import Trainer


class Predictor:
    """Its three stages take uint8 images at the working size. Each builds on the one before."""

    abstention: Tensor  # the curve of `Ranking.abstention_curve`, on val

    def __init__(self, task: Task, parts: PredictionParts, runtime: Runtime) -> None:
        self.task = task
        self.runtime = runtime
        self.method = parts.method
        self.loss = parts.loss.to(runtime.device)
        self.calibrator = parts.calibrator
        self.conformal = parts.conformal
        self.scores = parts.scores  # narrowed to those that the method can give, once it is set up
        self._states: State = {}  # what the method and the scores fitted

    def pooled(self, images: Tensor) -> Prediction:
        """The mean of the method's draws."""
        x = normalise(images, self.task)
        with self.runtime.autocast():
            return pool(self.method.draws(x), self.loss, x)

    def calibrated(self, images: Tensor) -> Prediction:
        """With its scores, and after any calibrator."""
        pooled = self.pooled(images)
        pooled.scores = {score.name: score(pooled) for score in self.scores}
        if not self.calibrator:
            return pooled
        calibrated = Prediction(
            self.calibrator(pooled.log_probs), pooled.draws, uncalibrated=pooled
        )
        for score in self.scores:
            values = score(calibrated) if score.follows_calibration else pooled.scores[score.name]
            calibrated.scores[score.name] = values
        return calibrated

    def predict(self, images: Tensor) -> Prediction:
        """With any conformal sets as well."""
        prediction = self.calibrated(images)
        if self.conformal:
            prediction.sets = self.conformal.sets(prediction.log_probs)
        return prediction

    def largest_accepted_log_odds(self, risk: float) -> float:
        """Of error, if the error rate among the accepted on `val` is to stay within `risk`."""
        risks, log_odds = self.abstention
        within = log_odds[risks <= risk]
        return float(within[-1]) if len(within) else -torch.inf

    def fit(self, trainer: Trainer) -> None:
        """The method and the scores. The rest is fitted on held-out data."""
        self.runtime.seed(trainer.seed, "fit")
        self._keep("method", self.method.fit(trainer))
        network = trainer.network()
        self._set_up_method(network)
        for score in self.scores:
            self._keep(
                f"score.{score.name}", score.fit(network, trainer.inputs(trainer.data.train))
            )
        self._set_up_scores(network)
        tensors = [*network.parameters(), *self._states.values()]
        self.parameter_count = sum(tensor.numel() for tensor in tensors)

    def fitted_state(self) -> State:
        """All that `restore` needs beside the network's `weights`."""
        state = self._states | {"abstention": self.abstention}
        if self.calibrator:
            state["calibration"] = self.calibrator.parameters
        if self.conformal:
            state["conformal"] = self.conformal.threshold
        return state

    def restore(self, network: nn.Module, fitted: State) -> None:
        self._states = fitted
        self._set_up_method(network)
        self._set_up_scores(network)
        self.abstention = fitted["abstention"]
        if self.calibrator:
            self.calibrator.parameters = fitted["calibration"]
        if self.conformal:
            self.conformal.threshold = fitted["conformal"]

    def _keep(self, owner: str, state: State) -> None:
        """Every rank predicts with what the leader fitted."""
        self._states |= with_prefix(owner, self.runtime.from_leader(lambda: on_cpu(state)))

    def _state_of(self, owner: str) -> State:
        state = under_prefix(owner, self._states)
        return {name: tensor.to(self.runtime.device) for name, tensor in state.items()}

    def _set_up_method(self, network: nn.Module) -> None:
        self.weights = on_cpu(network.state_dict())
        self.method.setup(network, self._state_of("method"), self.task)
        x = example_input(self.task, self.runtime.device)
        with torch.no_grad():
            two_draws = islice(self.method.draws(x), 2)  # enough to tell one pass from several
            self.scores = scores.available(self.scores, pool(two_draws, self.loss, x).draws)

    def _set_up_scores(self, network: nn.Module) -> None:
        for score in self.scores:
            score.setup(network, self._state_of(f"score.{score.name}"), self.task)

"""A method with all that was fitted for it. A run stores this, and `uqrun-predict` restores it."""

import logging
from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor, nn

from uqrun.calibration.decisions import Decisions, Rule, restored_decisions
from uqrun.config.parts import PredictionParts
from uqrun.config.plan import SCORES
from uqrun.core.built_in import is_built_in
from uqrun.core.geometry import normalise
from uqrun.core.noise import ImageNoise, drawing_from
from uqrun.core.prediction import Pass, Prediction, concatenate, pool
from uqrun.core.task import Task
from uqrun.evaluation.batches import Resample
from uqrun.evaluation.loop import Predict
from uqrun.models.example import example_input
from uqrun.models.weights import State, on_cpu, serialise, under_prefix, with_prefix
from uqrun.pipeline import draw_checks
from uqrun.pipeline.scorer import Scorer
from uqrun.pipeline.shared_work import SharedWork
from uqrun.runtime.device import Runtime
from uqrun.runtime.graphs import is_capturable
from uqrun.storage.files import digest
from uqrun.training.trainer import Trainer

log = logging.getLogger(__name__)


class Predictor:
    """The stages `sampled`, `calibrated` and `predict` take images at the working size."""

    def __init__(self, task: Task, parts: PredictionParts, runtime: Runtime, seed: int) -> None:
        self.seed = seed
        self.task = task
        self.runtime = runtime
        self.method = parts.method
        self.loss = parts.loss.to(runtime.device)
        self.calibrator = parts.calibrator
        self.conformal = parts.conformal
        self.scorer = Scorer(parts, task)
        self.decisions = Decisions()
        self.rule = Rule()
        self.sampled: Predict = self.sample_and_score  # or a faster way to the same
        self._states: State = {}  # what the method and the scores fitted

    def sample_and_score(self, images: Tensor) -> Prediction:
        """The mean of the method's draws, with its scores. This is nearly all of the work."""
        x = normalise(images, self.task)
        with self.runtime.autocast():
            pooled = self._pool_each_alone(x) if self._one_at_a_time else self._pool(x)
        pooled.scores = {score.name: score(pooled) for score in self.scorer.all}
        return pooled

    def calibrated(self, images: Tensor) -> Prediction:
        """After any calibrator."""
        pooled = self.sampled(images)
        return self._calibrate(pooled) if self.calibrator else pooled

    def predict(self, images: Tensor) -> Prediction:
        """With its decisions and any conformal sets as well."""
        return self._decided(self.calibrated(images), images)

    def enlarged(self, prediction: Prediction, resample: Resample, images: Tensor) -> Prediction:
        """A strip of any stage's prediction, at another size. `images` are the strip's own.

        For a single pass this is the same as enlarging the logits. Scores that come from the draws
        are enlarged as they are, since the mixing of neighbours is no disagreement between draws.
        """
        small = prediction.uncalibrated or prediction
        large = Prediction(resample(small.log_probs).log_softmax(dim=1), small.draws)
        for score in self.scorer.all:
            if score.follows_calibration:
                large.scores[score.name] = score(large)
            else:
                as_channel = small.scores[score.name].unsqueeze(1)
                large.scores[score.name] = resample(as_channel).squeeze(1)
        if prediction.uncalibrated:
            large = self._calibrate(large)
        return large if prediction.accepted is None else self._decided(large, images)

    def decide_by(self, risk: float | None, false_alarms: float) -> None:
        """Without a risk, it is the lowest that can be promised."""
        self.rule = self.decisions.rule(risk, false_alarms, self.scorer.unknown_score)

    def train_and_fit(self, trainer: Trainer, shared: SharedWork | None) -> None:
        """Train or reuse the method's networks, and fit it and the scores."""
        self.scorer.keep_those_that_fit(trainer.data)
        self.runtime.seed(trainer.seed, "fit")
        self._keep("method", self.method.fit(trainer))
        network = trainer.network()
        self._set_up_method(network)
        x, _ = next(trainer.inputs(trainer.data.tests["test"]))
        draw_checks.require_spread(self.method, x, self.seed)
        fit = partial(self.scorer.fit, network, trainer)
        self._keep("score", shared.fitted(self.digest(), trainer.data, fit) if shared else fit())
        self.scorer.setup(network, self._state_of("score"))

    def digest(self) -> str:
        """Of the network, and of what the method and the scores have fitted so far."""
        return digest(serialise(self.weights), serialise(self._states))

    def fitted_state(self) -> State:
        """All that `restore` needs beside the network's `weights`."""
        state = self._states | self.decisions.state()
        if self.calibrator:
            state["calibration"] = self.calibrator.parameters
        if self.conformal:
            state["conformal"] = self.conformal.threshold
        return state

    def restore(
        self,
        network: nn.Module,
        fitted: State,
        groups: Collection[str],
        trainer: Trainer | None = None,
    ) -> None:
        """The method, and what else `groups` names. To fit scores anew it needs `trainer`."""
        refitting = trainer if SCORES not in groups else None
        self._keep("method", under_prefix("method", fitted))
        if refitting:
            self.scorer.keep_those_that_fit(refitting.data)
        else:
            self._keep("score", under_prefix("score", fitted))
            self.scorer.keep_those_in(self._state_of("score"))
        self._set_up_method(network)
        if refitting:
            self._keep("score", self.scorer.fit(network, refitting))
        self.scorer.setup(network, self._state_of("score"))

        self.decisions = restored_decisions(fitted)
        if self.calibrator and "calibration" in groups:
            self.calibrator.parameters = fitted["calibration"]
        if self.conformal and "conformal" in groups:
            self.conformal.threshold = fitted["conformal"]

    def _calibrate(self, pooled: Prediction) -> Prediction:
        assert self.calibrator
        log_probs = self.calibrator(pooled.log_probs)
        calibrated = Prediction(log_probs, pooled.draws, uncalibrated=pooled)
        for score in self.scorer.all:
            values = score(calibrated) if score.follows_calibration else pooled.scores[score.name]
            calibrated.scores[score.name] = values
        return calibrated

    def _decided(self, prediction: Prediction, images: Tensor) -> Prediction:
        self.rule.apply(prediction)
        if self.conformal:
            noise = ImageNoise.of_inputs(normalise(images, self.task), self.seed)
            prediction.sets = self.conformal.sets(prediction.log_probs, noise)
        return prediction

    def _pool_each_alone(self, x: Tensor) -> Prediction:
        predictions = []
        for one in x.split(1):
            self.runtime.seed(self.seed, int(ImageNoise.of_inputs(one, 0).image_hashes))
            predictions.append(self._pool(one))
        return concatenate(predictions)

    def _pool(self, x: Tensor) -> Prediction:
        passes: list[Pass] = []
        with drawing_from(ImageNoise.of_inputs(x, self.seed)):
            pooled = pool(self.scorer.draws(x, passes), self.loss, x)
        pooled.draws.passes = passes
        pooled.draws.known_scores |= self.method.scores()
        return pooled

    def _keep(self, owner: str, state: State) -> None:
        """Every rank predicts with what the leader fitted."""
        self._states |= with_prefix(owner, self.runtime.from_leader(lambda: on_cpu(state)))

    def _state_of(self, owner: str) -> State:
        state = under_prefix(owner, self._states)
        return {name: tensor.to(self.runtime.device) for name, tensor in state.items()}

    @torch.no_grad()
    def _set_up_method(self, network: nn.Module) -> None:
        self.weights = on_cpu(network.state_dict())
        state = self._state_of("method")
        self.parameter_count = sum(one.numel() for one in (*network.parameters(), *state.values()))
        self.scorer.tap(network)
        self.method.setup(network, state, self.task)

        has_only_own_code = is_built_in(type(network)) and is_built_in(type(self.method))
        self._one_at_a_time = not has_only_own_code and draw_checks.depend_on_more_than_the_image(
            self._pool, self.task, self.runtime
        )
        if self._one_at_a_time:
            log.info("Images are predicted one at a time, since the draws depend on their batch")
        x = example_input(self.task, self.runtime.device)
        draws = draw_checks.first_two(self.method, self.loss, x)
        self.scorer.start(network, draws)
        parts = (*network.modules(), self.method, self.loss, *self.scorer.all)
        self.is_capturable = has_only_own_code and is_capturable(*parts)

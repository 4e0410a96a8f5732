"""A method with all that was fitted for it. A run stores this, and `uqrun-predict` restores it."""

import logging
from collections.abc import Collection
from itertools import islice

import torch
from torch import Tensor, nn

from uqrun import scores
from uqrun.config.instantiate import is_built_in
from uqrun.config.parts import PredictionParts
from uqrun.core.geometry import normalise
from uqrun.core.noise import ImageNoise, drawing_from
from uqrun.core.prediction import Prediction, concatenate, pool
from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.evaluation.batches import Resample
from uqrun.models.example import example_input
from uqrun.models.weights import State, on_cpu, under_prefix, with_prefix
from uqrun.runtime.device import Runtime
from uqrun.scores.base import Score
from uqrun.training.trainer import Trainer

log = logging.getLogger(__name__)

IMAGES_THAT_SHOW_SPREAD = 2


class Predictor:
    """Its three stages take images at the working size. Each builds on the one before."""

    abstention: Tensor  # the curve of `Ranking.abstention_curve`, on val

    def __init__(self, task: Task, parts: PredictionParts, runtime: Runtime, seed: int) -> None:
        self.seed = seed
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
        if not self._one_at_a_time:
            return self._pool(images)
        predictions = []
        for image in images.split(1):
            noise = ImageNoise.of_inputs(normalise(image, self.task), self.seed)
            self.runtime.seed(self.seed, int(noise.image_hashes))
            predictions.append(self._pool(image))
        return concatenate(predictions)

    def calibrated(self, images: Tensor) -> Prediction:
        """With its scores, and after any calibrator."""
        pooled = self.pooled(images)
        pooled.scores = {score.name: score(pooled) for score in self.scores}
        return self._calibrate(pooled) if self.calibrator else pooled

    def predict(self, images: Tensor) -> Prediction:
        """With any conformal sets as well."""
        return self._with_sets(self.calibrated(images), images)

    def enlarged(self, prediction: Prediction, resample: Resample, images: Tensor) -> Prediction:
        """A strip of any stage's prediction, at another size. `images` are the strip's own.

        For a single pass this is the same as enlarging the logits. Scores that come from the draws
        are enlarged as they are, since the mixing of neighbours is no disagreement between draws.
        """
        small = prediction.uncalibrated or prediction
        large = Prediction(resample(small.log_probs).log_softmax(dim=1), small.draws)
        for score in self.scores if small.scores else ():
            if score.follows_calibration:
                large.scores[score.name] = score(large)
            else:
                large.scores[score.name] = resample(small.scores[score.name].unsqueeze(1)).squeeze(
                    1
                )
        if prediction.uncalibrated:
            large = self._calibrate(large)
        return large if prediction.sets is None else self._with_sets(large, images)

    def largest_accepted_log_odds(self, risk: float) -> float:
        """Of error, if the error rate among the accepted on `val` is to stay within `risk`."""
        risks, log_odds = self.abstention
        within = log_odds[risks <= risk]
        return float(within[-1]) if len(within) else -torch.inf

    def train_and_fit(self, trainer: Trainer) -> None:
        """Train or reuse the method's networks, and fit it and the scores."""
        self.runtime.seed(trainer.seed, "fit")
        self._keep("method", self.method.fit(trainer))
        network = trainer.network()
        self._set_up_method(network)
        self._require_draws_to_differ(trainer)
        for score in self.scores:
            self._keep(
                f"score.{score.name}", score.fit(network, trainer.inputs(trainer.data.train))
            )
        self._set_up_scores(network)

    def fitted_state(self) -> State:
        """All that `restore` needs beside the network's `weights`."""
        state = self._states | {"abstention": self.abstention}
        if self.calibrator:
            state["calibration"] = self.calibrator.parameters
        if self.conformal:
            state["conformal"] = self.conformal.threshold
        return state

    def restore(self, network: nn.Module, fitted: State, groups: Collection[str]) -> None:
        """The method and its scores, and whichever of calibration and conformal `groups` names."""
        self._states = {
            name: fitted[name] for name in fitted if name.startswith(("method.", "score."))
        }
        # A score that came with a later release may need a fit that this run never made.
        self.scores = [
            score
            for score in self.scores
            if type(score).fit is Score.fit or under_prefix(f"score.{score.name}", fitted)
        ]
        self._set_up_method(network)
        self._set_up_scores(network)
        self.abstention = fitted["abstention"]
        if self.calibrator and "calibration" in groups:
            self.calibrator.parameters = fitted["calibration"]
        if self.conformal and "conformal" in groups:
            self.conformal.threshold = fitted["conformal"]

    def _calibrate(self, pooled: Prediction) -> Prediction:
        assert self.calibrator
        log_probs = self.calibrator(pooled.log_probs)
        calibrated = Prediction(log_probs, pooled.draws, uncalibrated=pooled)
        for score in self.scores:
            values = score(calibrated) if score.follows_calibration else pooled.scores[score.name]
            calibrated.scores[score.name] = values
        return calibrated

    def _with_sets(self, prediction: Prediction, images: Tensor) -> Prediction:
        if self.conformal:
            noise = ImageNoise.of_inputs(normalise(images, self.task), self.seed)
            prediction.sets = self.conformal.sets(prediction.log_probs, noise)
        return prediction

    def _pool(self, images: Tensor) -> Prediction:
        x = normalise(images, self.task)
        with self.runtime.autocast():
            return self._pool_inputs(x)

    def _pool_inputs(self, x: Tensor, most_draws: int | None = None) -> Prediction:
        with drawing_from(ImageNoise.of_inputs(x, self.seed)):
            pooled = pool(islice(self.method.draws(x), most_draws), self.loss, x)
        pooled.draws.method_scores = self.method.scores()
        return pooled

    @torch.no_grad()
    def _require_draws_to_differ(self, trainer: Trainer) -> None:
        x, _ = next(trainer.inputs(trainer.data.tests["test"]))
        x = x[:IMAGES_THAT_SHOW_SPREAD]
        with drawing_from(ImageNoise.of_inputs(x, self.seed)):
            draws = self.method.draws(x)
            first = next(draws).clone()
            differences = (not torch.equal(outputs, first) for outputs in draws)
            second_differs = next(differences, True)  # a single pass need not
            if not (second_differs or any(differences)):
                raise Refusal(
                    "The method's draws do not differ, so it would measure no uncertainty. "
                    "What it samples does not act on the output: choose another method."
                )

    @torch.no_grad()
    def _depends_on_more_than_the_image(self) -> bool:
        """As with draws from a global generator, or batch norm without running statistics."""
        shape = (2, self.task.channels, *self.task.size)
        generator = torch.Generator().manual_seed(0)
        pair = torch.randint(128, shape, generator=generator, dtype=torch.uint8)
        pair[0] += 127
        pair = pair.to(self.runtime.device)

        def last_images_probs(images: Tensor, attempt: int) -> Tensor:
            self.runtime.seed("attempt", attempt)
            return self._pool_inputs(normalise(images, self.task)).log_probs[-1].exp()

        alone = last_images_probs(pair[1:], attempt=0)
        repeats = torch.equal(last_images_probs(pair[1:], attempt=1), alone)
        rounding = 5e-3 if self.runtime.on_cuda else 1e-4
        beside_another = last_images_probs(pair, attempt=0)
        return not (repeats and torch.allclose(beside_another, alone, rtol=0, atol=rounding))

    def _keep(self, owner: str, state: State) -> None:
        """Every rank predicts with what the leader fitted."""
        self._states |= with_prefix(owner, self.runtime.from_leader(lambda: on_cpu(state)))

    def _state_of(self, owner: str) -> State:
        state = under_prefix(owner, self._states)
        return {name: tensor.to(self.runtime.device) for name, tensor in state.items()}

    def _set_up_method(self, network: nn.Module) -> None:
        self.weights = on_cpu(network.state_dict())
        self.method.setup(network, self._state_of("method"), self.task)
        has_only_own_code = is_built_in(type(network)) and is_built_in(type(self.method))
        self._one_at_a_time = not has_only_own_code and self._depends_on_more_than_the_image()
        if self._one_at_a_time:
            log.info("Images are predicted one at a time, since the draws depend on their batch")
        x = example_input(self.task, self.runtime.device)
        with torch.no_grad():
            pooled = self._pool_inputs(x, most_draws=2)  # enough to tell one pass from several
        self.scores = scores.available(self.scores, pooled.draws)

    def _set_up_scores(self, network: nn.Module) -> None:
        tensors = [*network.parameters(), *self._states.values()]
        self.parameter_count = sum(tensor.numel() for tensor in tensors)
        for score in self.scores:
            score.setup(network, self._state_of(f"score.{score.name}"), self.task)

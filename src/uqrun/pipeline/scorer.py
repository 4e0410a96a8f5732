"""A run's uncertainty scores: which of them it can give, and what they were fitted to."""

import logging
from collections.abc import Iterator

from torch import Tensor, nn

from uqrun import scores
from uqrun.config.parts import PredictionParts
from uqrun.core.prediction import Draws, Pass
from uqrun.core.task import Task
from uqrun.data.dataset import Data
from uqrun.models import features
from uqrun.models.weights import State, under_prefix, with_prefix
from uqrun.pipeline.feature_fit import fit_feature_scores
from uqrun.pipeline.plain_passes import PlainPasses
from uqrun.scores.base import Score
from uqrun.scores.features import FeatureScore
from uqrun.training.trainer import Trainer

log = logging.getLogger(__name__)


class Scorer:
    """Its steps come in their order, with the method's set-up between `tap` and `start`."""

    def __init__(self, parts: PredictionParts, task: Task) -> None:
        self.chosen = list(parts.scores)
        self.all: list[Score] = []
        self.feature_layer: features.FeatureLayer | None = None
        self._parts = parts
        self._task = task
        self._passes: PlainPasses | None = None

    @property
    def unknown_score(self) -> str:
        """The one that decides whether something is unknown."""
        return "combined" if any(score.name == "combined" for score in self.all) else "entropy"

    def shown(self, *, on_unknowns: bool) -> list[str]:
        """Those that pictures show: any that was asked for and, on unknowns, the one that flags."""
        asked_for = [] if self._parts.scores_are_default else [one.name for one in self.chosen]
        return list(dict.fromkeys([self.unknown_score, *asked_for] if on_unknowns else asked_for))

    def keep_those_that_fit(self, data: Data) -> None:
        """A score that was asked for says which split it lacks. A default one is left out."""
        for score in self._of_features():
            for split in ("train", "val") if score.needs_val else ("train",):
                if not self._parts.scores_are_default:
                    data.require(split, f"The score {score.name}")
                elif score in self.chosen and not data.by_name()[split].class_counts.any():
                    self.chosen.remove(score)

    def keep_those_in(self, state: State) -> None:
        """A run may not have fitted one, as those of release 0.1 never did."""
        lacking = [one for one in self._of_features() if not under_prefix(one.name, state)]
        self.chosen = [score for score in self.chosen if score not in lacking]

    def tap(self, network: nn.Module) -> None:
        if not self._of_features():
            return
        self.feature_layer = features.find_feature_layer(
            network, self._task, self._parts.feature_layer
        )
        if self.feature_layer:
            features.tap(network, self.feature_layer, self._task)
            return
        log.warning(
            "The end of the network's backbone was not found, so the run goes on without %s. "
            "Set feature_layer=MODULE, or scores=[]",
            " and ".join(score.name for score in self._of_features()),
        )
        self.keep_those_in({})

    def start(self, network: nn.Module, example: Draws) -> None:
        """Keep the scores that such draws can give."""
        self.chosen = [score for score in self.chosen if score.applies_to(example)]
        self.all = scores.available([kind() for kind in scores.BUILT_IN], example) + self.chosen
        if self._of_features():
            self._passes = PlainPasses(self._parts.method, network, self._parts.loss, self._task)

    def draws(self, x: Tensor, passes: list[Pass]) -> Iterator[Tensor]:
        """The method's. By their end, `passes` has what the scores need."""
        if self._passes:
            return self._passes.beside_draws(x, passes)
        return self._parts.method.draws(x)

    def fit(self, network: nn.Module, trainer: Trainer) -> State:
        states = {}
        if self._passes:
            log.info("The scores read %s", self.feature_layer)
            states = fit_feature_scores(self._of_features(), self._passes, trainer)
        fitted: State = {}
        for score in self.chosen:
            if score.name not in states:
                states[score.name] = score.fit(network, trainer.inputs(trainer.data.train))
            fitted |= with_prefix(score.name, states[score.name])
        return fitted

    def setup(self, network: nn.Module, state: State) -> None:
        for score in self.chosen:
            score.setup(network, under_prefix(score.name, state), self._task)

    def _of_features(self) -> list[FeatureScore]:
        return [score for score in self.chosen if isinstance(score, FeatureScore)]

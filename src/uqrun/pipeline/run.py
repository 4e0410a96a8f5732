"""One run, from its plan to its results."""

import logging
from dataclasses import dataclass

from torch import nn

from uqrun.config.plan import Plan
from uqrun.data.dataset import Data
from uqrun.evaluation.loop import Evaluator
from uqrun.models.batch_size import evaluation_batch_size
from uqrun.models.features import find_feature_layer
from uqrun.models.layers import output_layers
from uqrun.models.weights import State, changed_from
from uqrun.pipeline.finished_sets import FinishedSets
from uqrun.pipeline.held_out import HeldOutResults, fit_on_held_out, require_enough_for
from uqrun.pipeline.listener import Listener
from uqrun.pipeline.predictor import Predictor
from uqrun.pipeline.scoring import Scoring, TestResults
from uqrun.pipeline.shared_work import SharedWork
from uqrun.pipeline.speed_ups import sped_up
from uqrun.pipeline.stopwatch import Stopwatch
from uqrun.runtime.device import Runtime
from uqrun.training.hook import TrainingHook
from uqrun.training.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Results:
    plan: Plan
    trainer: Trainer
    predictor: Predictor
    held_out: HeldOutResults
    tests: TestResults
    finished_sets: FinishedSets  # to forget, once the results are safe
    seconds: dict[str, float]


def run(
    plan: Plan, runtime: Runtime, listener: Listener, shared: SharedWork | None = None
) -> Results:
    # All that can be refused without the data is refused before any download.
    untrained = checked_network(plan, runtime)
    given_weights = [weights.read_for(untrained) for weights in plan.given]

    stopwatch = Stopwatch()
    data = plan.load_data()
    stopwatch.lap("data")
    if not plan.restored:
        require_enough_for(plan.parts.risk, data)
    listener.on_start()

    evaluator = _evaluator(plan, runtime, untrained)
    trainer = _trainer(plan, data, evaluator, given_weights, listener)
    predictor = Predictor(plan.task, plan.parts, runtime, plan.seed)
    if plan.restored:
        fitted = plan.restored.source.fitted_state()
        predictor.restore(trainer.network(), fitted, plan.restored.groups, trainer)
    else:
        predictor.train_and_fit(trainer, shared)
    if not (plan.given or plan.training.epochs):
        _note_an_untrained_head(data, untrained, trainer.network())

    finished = FinishedSets.of(plan, trainer, listener.predictions)
    with sped_up(predictor, evaluator, plan, shared):
        held_out = fit_on_held_out(predictor, evaluator, data, plan.restored)
        trainer.forget_kept_features()
        predictor.decide_by(plan.parts.risk, plan.parts.false_alarms)
        scoring = Scoring(predictor, evaluator, data, plan, held_out, listener, shared)
        tests = scoring.of_all_sets(finished)
    stopwatch.lap("rest")
    return Results(plan, trainer, predictor, held_out, tests, finished, stopwatch.laps)


def checked_network(plan: Plan, runtime: Runtime) -> nn.Module:
    """A new network, which suits the task and the method."""
    network = plan.builder.build(runtime.device)
    plan.parts.method.check(network, plan.task, plan.parts.loss)
    if plan.parts.feature_layer:
        find_feature_layer(network, plan.task, plan.parts.feature_layer)
    return network


def _note_an_untrained_head(data: Data, one: nn.Module, other: nn.Module) -> None:
    """The two were built under different seeds, so what they do not share is random."""
    layers = (output_layers(network, data.task) for network in (one, other))
    if any(changed_from(ours.state_dict(), theirs.state_dict()) for ours, theirs in zip(*layers)):
        note = "with trainer.epochs=0 the last layer is random, so these results are chance"
        log.warning("Note: %s", note)
        for name in data.tests:
            data.notes.setdefault(name, []).append(note)


def _evaluator(plan: Plan, runtime: Runtime, network: nn.Module) -> Evaluator:
    batch_size = plan.training.eval_batch_size
    if batch_size is None:
        batch_size = evaluation_batch_size(network, plan.task, runtime.device)
    return Evaluator(runtime, plan.seed, batch_size)


def _trainer(
    plan: Plan, data: Data, evaluator: Evaluator, given: list[State], listener: Listener
) -> Trainer:
    return Trainer(
        data=data,
        builder=plan.builder,
        loss=plan.parts.loss,
        optimizer=plan.optimizer,
        hook=plan.parts.method.training_hook() or TrainingHook(),
        settings=plan.training,
        evaluator=evaluator,
        seed=plan.seed,
        own_member=plan.member,
        given=given,
        store=plan.store,
        cache_dir=plan.cache_dir,
        recipe=plan.recipe,
        on_epoch=listener.on_epoch,
    )

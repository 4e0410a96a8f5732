"""One run, from its plan to its results."""

import time
from dataclasses import dataclass

from torch import nn

from uqrun.config.plan import Plan
from uqrun.data.dataset import Data
from uqrun.evaluation.loop import Evaluator
from uqrun.models import weights
from uqrun.models.batch_size import evaluation_batch_size
from uqrun.models.weights import State
from uqrun.pipeline.held_out import HeldOutResults, fit_on_held_out
from uqrun.pipeline.listener import Listener
from uqrun.pipeline.predictor import Predictor
from uqrun.pipeline.scoring import TestResults, score_test_sets
from uqrun.runtime.device import Runtime
from uqrun.training.fingerprint import code_digest
from uqrun.training.hook import TrainingHook
from uqrun.training.trainer import Provenance, Trainer


@dataclass(frozen=True, kw_only=True)
class Results:
    data: Data
    predictor: Predictor
    checkpoints: list[Provenance]
    held_out: HeldOutResults
    tests: TestResults  # only the leader's are filled in
    timings: dict[str, float]


def run(plan: Plan, runtime: Runtime, listener: Listener) -> Results:
    untrained, given = check_network(plan, runtime)

    started = time.monotonic()
    data = plan.dataset.load(plan.task)
    loaded = time.monotonic()
    listener.on_start()

    batch_size = plan.training.eval_batch_size or evaluation_batch_size(
        untrained, plan.task, runtime.device
    )
    evaluator = Evaluator(runtime, plan.seed, batch_size)
    trainer = _make_trainer(plan, data, evaluator, untrained, given, listener)
    predictor = Predictor(plan.task, plan.parts, runtime)

    predictor.fit(trainer)
    held_out = fit_on_held_out(predictor, evaluator, data)
    tests = score_test_sets(predictor, evaluator, data, plan.shifts, held_out, listener)

    return Results(
        data=data,
        predictor=predictor,
        checkpoints=list(trainer.provenance.values()),
        held_out=held_out,
        tests=tests,
        timings={
            "data_s": loaded - started,
            "train_s": trainer.train_s,
            "test_s": tests.seconds_on_test,
            "evaluate_s": time.monotonic() - loaded - trainer.train_s,
        },
    )


def check_network(plan: Plan, runtime: Runtime) -> tuple[nn.Module, list[State]]:
    """Refuse what can be refused without data. Returns a new network, and any given weights."""
    untrained = plan.builder.build(runtime.device)
    plan.parts.method.check(untrained, plan.task, plan.parts.loss)
    return untrained, [weights.read_for(untrained, source) for source in plan.weights]


def _make_trainer(
    plan: Plan,
    data: Data,
    evaluator: Evaluator,
    untrained: nn.Module,
    given: list[State],
    listener: Listener,
) -> Trainer:
    hook = plan.parts.method.training_hook() or TrainingHook()
    shapers = [plan.parts.loss, plan.optimizer, hook, plan.dataset.reader, *untrained.modules()]
    modules = {type(part).__module__ for part in shapers} | {plan.builder.factory.func.__module__}
    return Trainer(
        data=data,
        builder=plan.builder,
        loss=plan.parts.loss,
        optimizer=plan.optimizer,
        hook=hook,
        settings=plan.training,
        evaluator=evaluator,
        seed=plan.seed,
        own_member=plan.member,
        given=given,
        store=plan.store,
        identity={"settings": plan.recipe, "hook": repr(hook), "code": code_digest(modules)},
        on_epoch=listener.on_epoch,
    )

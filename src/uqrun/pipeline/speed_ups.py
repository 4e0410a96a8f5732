"""Faster ways to the predictions that a method's own draws would give."""

from collections.abc import Iterator
from contextlib import contextmanager

from uqrun.config.plan import Plan
from uqrun.evaluation.graphed import GraphedPredict
from uqrun.evaluation.loop import Evaluator
from uqrun.pipeline.predictor import Predictor
from uqrun.pipeline.shared_work import SharedWork


@contextmanager
def sped_up(
    predictor: Predictor, evaluator: Evaluator, plan: Plan, shared: SharedWork | None
) -> Iterator[None]:
    graphed = None
    has_one_card = evaluator.runtime.on_cuda and evaluator.runtime.world == 1
    if has_one_card and predictor.is_capturable and plan.training.compile not in ("off", False):
        graphed = GraphedPredict(predictor.sampled, evaluator)
        predictor.sampled = graphed
    if shared:
        predictor.sampled = shared.sampling_once(predictor.digest(), predictor.sampled)
    try:
        yield
    finally:
        predictor.sampled = predictor.sample_and_score
        if graphed:
            graphed.release()

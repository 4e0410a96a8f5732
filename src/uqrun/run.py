"""One run, from its config to its metrics.json."""

import logging
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from uqrun import config as configuration
from uqrun import run_folder
from uqrun.data.downloads import Places
from uqrun.data.shifts import shifted_sets
from uqrun.evaluation.loop import Evaluator
from uqrun.files import write_json
from uqrun.models import weights
from uqrun.models.batch_size import evaluation_batch_size
from uqrun.predictor import Predictor
from uqrun.report.single import draw_figures, print_results
from uqrun.results import Results
from uqrun.runtime.device import start
from uqrun.runtime.ranks import Place

log = logging.getLogger(__name__)


def run(config: dict[str, Any], choices: dict[str, str], folder: Path, launch: str, place: Place) -> float | None:
    """Returns the validation NLL, for sweepers that tune."""
    # All that can be refused without the data is refused here, before any download or training.
    plan = configuration.plan(config)
    settings, task = plan.settings, plan.task
    # Data is prepared on a login node, which need not have the GPU that the training will.
    runtime = start("cpu" if settings.prepare else plan.training.device, plan.training.precision, place)
    log.info("Running on %s, with images of %dx%d", runtime, *task.size)
    untrained = plan.blueprint.build(runtime.device)
    plan.method.check(untrained, task, plan.loss)
    batch_size = plan.training.eval_batch_size or evaluation_batch_size(untrained, task, runtime.device)
    given = [weights.match(weights.read(source), untrained, source) for source in settings.weight_sources]

    started = time.monotonic()
    data = plan.source.load(task, Places(settings.data_dir.expanduser(), settings.cache_dir.expanduser()))
    loaded = time.monotonic()
    if settings.prepare:
        log.info("The data is ready")
        return None

    with closing(run_folder.History(folder if runtime.leader else None, launch, settings.tensorboard)) as history:
        trainer = plan.make_trainer(data, runtime, untrained, given, batch_size, launch, history.add)
        predictor = Predictor(task, plan.method, plan.loss, plan.scaling, plan.conformal, runtime)
        runtime.seed(settings.seed, "fit")
        state = plan.method.fit(trainer)
        predictor.setup(trainer.network(), state)

        evaluator = Evaluator(predictor.raw, predictor.scores, runtime, settings.seed, batch_size)
        results = Results(predictor, evaluator, data, folder, settings.save_predictions)
        results.fit_held_out()
        shifted = shifted_sets(data.tests["test"], settings.shifts, settings.severities)
        for name, images in (data.tests | shifted).items():
            results.score(name, images)

        if runtime.leader:
            timings = {"data_s": loaded - started, "train_s": trainer.train_s, "test_s": results.inference_s}
            timings["evaluate_s"] = time.monotonic() - loaded - trainer.train_s
            metrics = results.write(config, choices=choices, checkpoints=trainer.checkpoints, timings=timings)
            history.plot("results", metrics["results"])
            draw_figures(folder, metrics)
            write_json(folder / run_folder.METRICS, metrics)
            print_results(folder, metrics)
    return results.metrics["validation"]["nll"]

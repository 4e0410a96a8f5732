"""One job of the `uqrun` command: from a config, through the pipeline, to a folder of files."""

import logging
from contextlib import closing
from typing import Any

from uqrun.cli.inheritance import Command, as_trained
from uqrun.cli.job import Job
from uqrun.cli.run_writer import RunWriter
from uqrun.config.plan import make_plan
from uqrun.config.registry import with_stable_ids
from uqrun.config.trust import require_own_parts, require_plain_metrics
from uqrun.pipeline.description import describe
from uqrun.pipeline.run import checked_network, run
from uqrun.pipeline.shared_work import AFTER_SAMPLING, SharedWork
from uqrun.report.single_run import print_results
from uqrun.runtime.device import start

log = logging.getLogger(__name__)


def run_experiment(
    config: dict[str, Any], command: Command, job: Job, swept: set[str]
) -> float | None:
    """Returns the NLL on `val`. `swept` names what varies among the jobs of this process."""
    config = with_stable_ids(config)
    if config["trust_code"] is not True:
        require_own_parts(config["weights"], config, command.untyped_targets, "add trust_code=true")
        if command.has_saved_run:
            require_plain_metrics(config, command.typed_keys)
    plan = make_plan(config, job.launch, command.inherited)
    # Data is prepared on a login node, which need not have the GPU that the training will.
    device = "cpu" if config["prepare"] else plan.training.device
    their_run = plan.given[0].run if plan.given else None
    scored_in = their_run["environment"]["precision"] if their_run else None
    runtime = start(device, plan.training.precision, job.place, scored_in)
    log.info("Running on %s, with images of %dx%d", runtime, *plan.task.size)
    if their_run and (ignored := as_trained(config, command.choices, their_run)):
        log.warning("%s cannot change weights that are already trained", ", ".join(ignored))

    if config["prepare"]:
        checked_network(plan, runtime)  # which fetches any pretrained weights
        plan.load_data()
        log.info("The data is ready")
        return None

    shared = None
    if plan.cache_dir and runtime.world == 1 and swept.intersection(AFTER_SAMPLING):
        shared = SharedWork(config, plan.cache_dir)
    with closing(RunWriter(job.folder, job.launch, config, runtime)) as writer:
        results = run(plan, runtime, writer, shared)
        if runtime.leader:
            metrics = describe(results) | {"config": config, "choices": command.choices}
            writer.write(results, metrics)
            job.mark_finished()
            results.finished_sets.forget()
            print_results(job.folder.path, metrics)
    return results.held_out.final.get("nll")

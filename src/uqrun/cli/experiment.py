"""One job of the `uqrun` command: from a config, through the pipeline, to a folder of files."""

import logging
from contextlib import closing
from typing import Any

from uqrun.cli.job import Job
from uqrun.cli.run_writer import RunWriter
from uqrun.config.plan import make_plan
from uqrun.config.registry import with_stable_ids
from uqrun.pipeline.description import describe
from uqrun.pipeline.run import check_network, run
from uqrun.report.single_run import print_results
from uqrun.runtime.device import start

log = logging.getLogger(__name__)


def run_experiment(config: dict[str, Any], choices: dict[str, str], job: Job) -> float | None:
    """`choices` has each group's option. Returns the NLL on `val`."""
    config = with_stable_ids(config)
    plan = make_plan(config, job.launch)
    # Data is prepared on a login node, which need not have the GPU that the training will.
    device = "cpu" if config["prepare"] else plan.training.device
    runtime = start(device, plan.training.precision, job.place)
    log.info("Running on %s, with images of %dx%d", runtime, *plan.task.size)

    if config["prepare"]:
        check_network(plan, runtime)  # which fetches any pretrained weights
        plan.dataset.load(plan.task)
        log.info("The data is ready")
        return None

    with closing(RunWriter(job.folder, job.launch, config, runtime)) as writer:
        results = run(plan, runtime, listener=writer)
        if runtime.leader:
            metrics = describe(results) | {"config": config, "choices": choices}
            writer.write(results, metrics)
            print_results(job.folder, metrics)
    return results.held_out.final["nll"]

"""The `uqrun` command. It stays thin, because submitit pickles `one_job`."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any, ClassVar, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from uqrun import __version__
from uqrun.cli import resolvers
from uqrun.cli.class_names import check_typed_names
from uqrun.cli.hydra_errors import CONFIG_ERRORS, check_user_files, explain
from uqrun.cli.inheritance import Command, with_saved_runs
from uqrun.cli.job import Failed, Job
from uqrun.cli.job_folder import JobFolder
from uqrun.cli.manifest_task import with_manifests_task
from uqrun.cli.plain_errors import CTRL_C_EXIT_CODE
from uqrun.cli.startup import importing_torch
from uqrun.errors import Refusal
from uqrun.runtime import ranks
from uqrun.storage import run_folder
from uqrun.storage.files import write_text
lazy from uqrun.report.sweep import report_command, summarise

SWEEP_FLAGS = ("-m", "--multirun")


def main() -> None:
    config_dir = _read_own_flags()
    _move_sweep_flag_to_front()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra raises its errors, and they are worded here
    launch = resolvers.register()
    SweepWatcher.folder = None
    SweepWatcher.swept = set()

    exit_code: str | int | None = 0
    errors = []
    try:
        check_typed_names(sys.argv[1:])
        if config_dir:
            check_user_files(config_dir)
        sys.argv[1:] = with_saved_runs(with_manifests_task(sys.argv[1:]))
        hydra.main("pkg://uqrun.conf", "config", version_base="1.3")(one_job)()
    except SystemExit as error:  # whatever raised it has spoken for itself
        exit_code = error.code
    except KeyboardInterrupt:
        exit_code = CTRL_C_EXIT_CODE
    except CONFIG_ERRORS as error:
        errors.append(explain(error))
    except (Refusal, OSError, RuntimeError) as error:  # the last is submitit's, for a lost job
        errors.append(str(error))

    if SweepWatcher.folder:
        if failures := summarise(SweepWatcher.folder, launch):
            errors.append(failures)
    if errors:
        raise SystemExit("Error: " + "\n".join(errors))
    if exit_code:
        raise SystemExit(exit_code)


def one_job(config: DictConfig) -> float | None:
    """Returns the NLL on `val`, for the sweepers that tune."""
    context = HydraConfig.get()
    place = ranks.place(distributed=config.trainer.distributed)
    if place.world > 1 and not config.trainer.distributed:
        raise Refusal(
            f"This is one of {place.world} ranks, but the trainer is not distributed. "
            "Add trainer=ddp."
        )
    command = Command.of(context, config)
    launch = context.job.env_set["UQRUN_LAUNCH"]
    job = Job(
        folder=JobFolder(Path(context.runtime.output_dir), launch),
        place=place,
        launch=launch,
        overrides=command.overrides,
        max_requeues=config.max_requeues,
        in_sweep=context.mode == RunMode.MULTIRUN,
    )

    def work() -> float | None:
        if place.rank == 0:
            _write_hydras_files(job.folder.working / run_folder.HYDRA, config, command)
        settings = resolved(config)
        with importing_torch():
            from uqrun.cli.experiment import run_experiment
        return run_experiment(settings, command, job, SweepWatcher.swept)

    try:
        return job.supervise(work)
    except Failed:
        if job.in_sweep:
            return None  # the other jobs go on, and the summary lists every failure
        raise SystemExit(1) from None


def resolved(config: DictConfig) -> dict[str, Any]:
    """The config as plain data."""
    try:
        container = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except CONFIG_ERRORS as error:
        raise Refusal(explain(error)) from error
    settings = cast(dict[str, Any], container)
    del settings["suggested"]
    settings.pop("saved_choices", None)
    return settings


class SweepWatcher(Callback):
    """Tells `main` the sweep's folder. Hydra skips its own end hook if a job is lost."""

    folder: ClassVar[Path | None] = None
    swept: ClassVar[set[str]] = set()  # the groups and settings that vary, if one process runs all

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if ranks.place(distributed=False).rank:
            return
        SweepWatcher.folder = Path(config.hydra.sweep.dir)
        if "basic_launcher" in config.hydra.launcher._target_:
            overrides = OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
            keys = [one.key_or_group for one in overrides if one.is_sweep_override()]
            SweepWatcher.swept = {key.partition(".")[0] for key in keys}
        else:
            command = report_command(SweepWatcher.folder)
            print(f"The jobs may outlive this command. To see their results: {command}", flush=True)


def _write_hydras_files(folder: Path, config: DictConfig, command: Command) -> None:
    write_text(folder / "config.yaml", OmegaConf.to_yaml(config))
    write_text(folder / "overrides.yaml", OmegaConf.to_yaml(command.overrides))


def _read_own_flags() -> Path | None:
    """Answers --version, for which Hydra would give its own. Returns any --config-dir."""
    parser = argparse.ArgumentParser("uqrun", add_help=False, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"uqrun {__version__}")
    parser.add_argument("--config-dir", "-cd", type=Path)
    flags, _ = parser.parse_known_args()
    return flags.config_dir


def _move_sweep_flag_to_front() -> None:
    """Hydra cannot read a flag that stands between overrides."""
    words = sys.argv[1:]
    flags = [word for word in words if word in SWEEP_FLAGS]
    sys.argv[1:] = flags + [word for word in words if word not in SWEEP_FLAGS]

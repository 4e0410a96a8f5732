"""The `uqrun` command. It stays thin, because submitit pickles it and `--help` must not wait for torch."""

import argparse
import os
import secrets
import sys
import time
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from uqrun import __version__, job
from uqrun.config_errors import CONFIG_ERRORS, check_user_files, explain
from uqrun.errors import Refusal
from uqrun.runtime import ranks
from uqrun.startup import load_torch
from uqrun.storage.disk import user_cache

_sweeps: list[Path] = []


class NoteSweep(Callback):
    """Tells `main` the sweep's folder. Hydra's hook for the end of a sweep is skipped when a job is lost."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if ranks.place(distributed=False).rank:
            return
        _sweeps.append(Path(config.hydra.sweep.dir))
        if "basic_launcher" not in config.hydra.launcher._target_:
            from uqrun.report.sweep import report_command

            print(f"The jobs may outlive this command. To see their results: {report_command(_sweeps[0])}", flush=True)


def register_resolvers() -> str:
    """Returns the name of this launch, which its jobs share and no other command has."""
    launch = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"
    OmegaConf.register_new_resolver("launch", lambda: launch, replace=True)
    OmegaConf.register_new_resolver("user_cache", lambda: str(user_cache()), replace=True)
    OmegaConf.register_new_resolver("if_leader", _if_leader, replace=True)
    OmegaConf.register_new_resolver("default_gpus", _default_gpus, replace=True)
    return launch


def _if_leader(distributed: bool, value: object, otherwise: object) -> object:
    return otherwise if ranks.place(distributed).rank else value


def _default_gpus(device: str, tasks: int, *other_requests: object) -> int | None:
    """A GPU for each task of a SLURM job, unless it wants none or asks for them in another way."""
    return None if device == "cpu" or any(other_requests) else tasks


def resolved(cfg: DictConfig) -> dict[str, Any]:
    try:
        config = cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True))
    except CONFIG_ERRORS as error:
        raise Refusal(explain(error)) from error
    del config["suggested"]
    return config


def one_job(cfg: DictConfig) -> float | None:
    context = HydraConfig.get()
    folder, launch = Path(context.runtime.output_dir), context.job.env_set["UQRUN_LAUNCH"]
    choices = {group: option for group, option in context.runtime.choices.items() if "/" not in group}

    place = ranks.place(cfg.trainer.distributed)
    if place.world > 1 and not cfg.trainer.distributed:
        raise Refusal(f"This is one of {place.world} ranks, but the trainer is not distributed. Add trainer=ddp.")

    def work() -> float | None:
        config = resolved(cfg)
        load_torch()
        from uqrun.run import run

        return run(config, choices, folder, launch, place)

    try:
        return job.Job(folder, place, launch, list(context.overrides.task), cfg.max_requeues).supervise(work)
    except job.Failed:
        if context.mode == RunMode.MULTIRUN:
            return None  # the other jobs go on, and the summary lists every failure
        raise SystemExit(1) from None


def main() -> None:
    parser = argparse.ArgumentParser("uqrun", add_help=False, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"uqrun {__version__}")
    parser.add_argument("--config-dir", "-cd", type=Path)
    config_dir = parser.parse_known_args()[0].config_dir
    # Hydra cannot read a flag that stands between overrides.
    sys.argv[1:] = sorted(sys.argv[1:], key=lambda word: word not in ("-m", "--multirun"))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra raises its errors, and they are worded here
    launch = register_resolvers()
    _sweeps.clear()
    failure = _launch(config_dir)
    if _sweeps:
        from uqrun.report.sweep import summarise

        failures = summarise(_sweeps[0], launch)
        failure = "\n".join(message for message in (failure, failures) if isinstance(message, str)) or failure
    if failure:
        raise SystemExit(f"Error: {failure}" if isinstance(failure, str) else failure)


def _launch(config_dir: Path | None) -> str | int | None:
    """Returns an error's message, or the exit code of something that has spoken for itself."""
    try:
        if config_dir:
            check_user_files(config_dir)
        hydra.main("pkg://uqrun.conf", "config", version_base="1.3")(one_job)()
    except SystemExit as error:
        return error.code
    except KeyboardInterrupt:
        return 130
    except CONFIG_ERRORS as error:
        return explain(error)
    except (Refusal, OSError, RuntimeError) as error:  # the last is submitit's, for a job that SLURM refused or lost
        return str(error)
    return None

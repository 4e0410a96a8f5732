"""Hydra's complaints in a line or two, and the faults in YAML files that it would pass over."""

import re
from importlib.resources import files
from pathlib import Path

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from uqrun.cli.class_names import check_written_names
from uqrun.cli.inheritance import MADE_UP
from uqrun.errors import Refusal, first_line, suggest

CONFIG_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)
PACKAGE_LINE_ANYWHERE = re.compile(r"^\W*#\s*@package\b", re.MULTILINE)
PACKAGE_LINE_FIRST = re.compile(r"\A\s*#\s*@package ")


def explain(error: BaseException) -> str:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        options = [name for name in error.options if not name.startswith(MADE_UP)]
        return f"{group}={option} does not exist. {suggest(option, options)}"
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the override {error.override}. Write KEY=VALUE, with inner quotes around "
            "a value that has brackets, = , # or accents: \"data_dir='my data (2)'\"."
        )
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} must be set. Add {error.full_key}=VALUE."
    if explanation := _explain_unknown_key(error.__cause__):
        return explanation
    if first_line(error).startswith("Ambiguous value"):
        return f"{first_line(error)}. Add -m to sweep over the values, or write a list as [a,b]."
    if isinstance(error, OmegaConfBaseException):
        return first_line(error)
    first_lines = str(error).strip().splitlines()[:4]
    return " ".join(line.strip() for line in first_lines)


def _explain_unknown_key(cause: BaseException | None) -> str | None:
    if not isinstance(cause, OmegaConfBaseException) or "struct" not in str(cause):
        return None
    if not isinstance(cause.parent_node, DictConfig):
        return None
    known = [str(key) for key in cause.parent_node if key not in ("suggested", "saved_choices")]
    hint = suggest(str(cause.key), known)
    if "_target_" in known:
        hint += " For an argument of your own class, put a + before it."
    return f"{cause.full_key} is not a setting of the chosen options. {hint}"


def check_user_files(config_dir: Path) -> None:
    groups = sorted(group.name for group in files("uqrun.conf").iterdir() if group.is_dir())
    for group in groups:
        for path in sorted((config_dir / group).rglob("[!.]*.yaml")):
            _check_user_file(path, config_dir)


def _check_user_file(path: Path, config_dir: Path) -> None:
    try:
        text = path.read_text(encoding="utf-8")
        OmegaConf.create(text)
    except (UnicodeDecodeError, *CONFIG_ERRORS) as error:
        raise Refusal(f"{path} is not YAML saved as UTF-8: {explain(error)}") from error

    if path.parent.name in ("dataset", "experiment"):
        check_written_names(path, text)
    built_in = files("uqrun.conf") / path.relative_to(config_dir).as_posix()
    if built_in.is_file() and built_in.read_text(encoding="utf-8") != text:
        raise Refusal(
            f"{path} has the name of a built-in option, so Hydra would ignore it. Rename it."
        )
    needs_package_line = path.parent.name == "experiment" or PACKAGE_LINE_ANYWHERE.search(text)
    if needs_package_line and not PACKAGE_LINE_FIRST.search(text):
        raise Refusal(
            f"{path}: the line '# @package _global_' must come first, with no comment or "
            "byte-order mark before it. Save the file as UTF-8 without BOM."
        )

"""Hydra's complaints in a line or two, and the faults in users' YAML files that it would pass over in silence."""

import re
from importlib.resources import files
from pathlib import Path

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from uqrun.errors import Refusal, suggest

CONFIG_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)


def explain(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"{group}={option} does not exist. {suggest(option, error.options)}"
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the override {error.override}. Write KEY=VALUE, with inner quotes around a value that has "
            "brackets, = , # or accents: \"data_dir='my data (2)'\"."
        )
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} must be set. Add {error.full_key}=VALUE."
    cause = error.__cause__
    if (
        isinstance(cause, OmegaConfBaseException)
        and isinstance(cause.parent_node, DictConfig)
        and "struct" in str(cause)
    ):
        known = [str(key) for key in cause.parent_node if key != "suggested"]
        own = " For an argument of your own class, put a + before it." if "_target_" in known else ""
        return f"{cause.full_key} is not a setting of the chosen options. {suggest(str(cause.key), known)}{own}"
    if lines[0].startswith("Ambiguous value"):
        return f"{lines[0]}. Add -m to sweep over the values, or write a list as [a,b]."
    return " ".join(line.strip() for line in lines[: 1 if isinstance(error, OmegaConfBaseException) else 4])


def check_user_files(folder: Path) -> None:
    built_in = files("uqrun.conf")
    groups = [group.name for group in built_in.iterdir() if group.is_dir()]
    for path in sorted(path for group in groups for path in (folder / group).rglob("[!.]*.yaml")):
        try:
            text = path.read_text(encoding="utf-8")
            OmegaConf.create(text)
        except (UnicodeDecodeError, *CONFIG_ERRORS) as error:
            raise Refusal(f"{path} is not YAML saved as UTF-8: {explain(error)}") from error
        twin = built_in / path.relative_to(folder).as_posix()
        if twin.is_file() and twin.read_text(encoding="utf-8") != text:
            raise Refusal(f"{path} has the name of a built-in option, so Hydra would ignore it. Rename it.")
        header = re.search(r"^\W*#\s*@package\b", text, re.MULTILINE)
        if (header or path.parent.name == "experiment") and not re.match(r"\s*#\s*@package ", text):
            raise Refusal(
                f"{path}: the line '# @package _global_' must come first, with no comment or byte-order mark "
                "before it. Save the file as UTF-8 without BOM."
            )

"""`weights=RUN_DIR`: the run's settings become the defaults, and what is typed wins over them.

Each group of the run is stored with Hydra as an option, and one option of the group `saved_run`
chooses them all. So Hydra itself applies the overrides, also in sweeps and under `--cfg`.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig

from uqrun.storage import run_folder

GROUP = "saved_run"
MADE_UP = "saved_run_"  # how the names of its options begin
INHERITED_GROUPS = ("dataset", "model", "loss", "optimizer", "method", "calibration", "conformal")
# Typing one of these as the run had it changes nothing. Typing any other group fits it again.
SHAPE_THE_NETWORK = ("dataset", "model", "loss", "optimizer")
INHERITED_SETTINGS = (
    "seed",
    "tests",
    "shifts",
    "severities",
    "save_predictions",
    "figures",
    "extra_metrics",
    "scores",
    "feature_layer",
    "risk",
    "false_alarms",
)
TRAINING_SETTINGS = ("epochs", "accumulate", "clip", "patience", "select")
INHERITED_TRAINER_SETTINGS = (*TRAINING_SETTINGS, "batch_size", "eval_batch_size", "precision")
ONLY_FOR_TRAINING = {
    "trainer": TRAINING_SETTINGS,
    "dataset": ("held_out", "test_share", "split_seed"),
}


def with_saved_runs(words: list[str]) -> list[str]:
    """The command's words, with `saved_run` in the place of a `weights` that names any run."""
    typed = [word for word in words if word.startswith("weights=")]
    values = values_of(typed[-1]) if typed else []
    runs = [_first_run(value) for value in values]
    if not any(runs):
        return words
    for number, (value, run) in enumerate(zip(values, runs)):
        _register(f"{MADE_UP}{number}", value, run)

    has_preset = any(word.lstrip("+").startswith("experiment=") for word in words)

    def changes_nothing(word: str) -> bool:
        group, _, option = word.partition("=")
        is_theirs = all(run and run["choices"].get(group) == option for run in runs)
        return group in SHAPE_THE_NETWORK and is_theirs and not has_preset

    options = ",".join(f"{MADE_UP}{number}" for number in range(len(values)))
    kept = [word for word in words if word not in typed[:-1] and not changes_nothing(word)]
    return [
        f"{GROUP}={options}" if word == typed[-1] else _adding_or_setting(word) for word in kept
    ]


def _adding_or_setting(word: str) -> str:
    """Hydra would refuse `+model.width=32` if the saved run has that setting already."""
    return f"+{word}" if re.match(r"\+\w+\.", word) else word


@dataclass(frozen=True)
class Command:
    """One job's command as the user knows it, without the options that were made up for Hydra."""

    choices: dict[str, Any]
    overrides: list[str]
    inherited: list[str]  # the groups whose option is the saved run's
    has_saved_run: bool

    @classmethod
    def of(cls, context: Any, config: DictConfig) -> Command:
        choices = {
            group: name for group, name in context.runtime.choices.items() if "/" not in group
        }
        made_up = choices.pop(GROUP)
        inherited = [group for group, name in choices.items() if made_up and name == made_up]
        choices |= {group: config.saved_choices[group] for group in inherited}
        overrides = list(context.overrides.task)
        if made_up:
            overrides[overrides.index(f"{GROUP}={made_up}")] = _weights_override(config.weights)
        return cls(choices, overrides, inherited, has_saved_run=bool(made_up))

    @property
    def typed_keys(self) -> set[str]:
        return {override.partition("=")[0].lstrip("+") for override in self.overrides}

    @property
    def untyped_targets(self) -> list[str]:
        """The groups whose code only the run's folder names."""
        groups = [group for group in self.inherited if f"{group}._target_" not in self.typed_keys]
        has_their_scores = self.has_saved_run and "scores" not in self.typed_keys
        return [*groups, "scores"] if has_their_scores else groups


def as_trained(config: dict[str, Any], choices: dict[str, Any], run: dict[str, Any]) -> list[str]:
    """Put the run's values in the place of those that only a training would have used.

    Returns the names of those that differed. A record with them would tell of a training that
    never was.
    """
    theirs = run["config"]
    config["start_from"] = theirs["start_from"]
    ignored = []
    if config["optimizer"] != theirs["optimizer"]:
        ignored.append("optimizer")
        config["optimizer"] = theirs["optimizer"]
        choices["optimizer"] = run["choices"]["optimizer"]
    for group, keys in ONLY_FOR_TRAINING.items():
        for key in keys:
            if config[group][key] != theirs[group][key]:
                ignored.append(f"{group}.{key}")
                config[group] = config[group] | {key: theirs[group][key]}
    return ignored


def _weights_override(weights: Any) -> str:
    if weights is None or isinstance(weights, str):
        return f"weights={weights or 'null'}"
    return f"weights=[{','.join(weights)}]"


def values_of(word: str) -> list[Any]:
    """One value, or a sweep's several."""
    try:
        override: Override = OverridesParser.create().parse_override(word)
    except HydraException:  # it is worded when Hydra meets it
        return []
    value: Any = override.value()
    return [_unquoted(one) for one in (value.list if override.is_choice_sweep() else [value])]


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return [_unquoted(inner) for inner in value]
    if isinstance(value, dict):
        return {key: _unquoted(inner) for key, inner in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def _first_run(weights: Any) -> dict[str, Any] | None:
    """The members of an ensemble take the settings of the first."""
    first = weights[0] if isinstance(weights, list) and weights else weights
    if not isinstance(first, str):
        return None
    folder = Path(first).expanduser()
    return run_folder.read_metrics(folder) if (folder / run_folder.METRICS).is_file() else None


def _register(name: str, weights: Any, run: dict[str, Any] | None) -> None:
    def store(group: str, settings: dict[str, Any]) -> None:
        ConfigStore.instance().store(name, settings, group, package="_global_")

    if run is None:
        store(GROUP, {"weights": weights})
        return
    config = _without_interpolations(run["config"])
    dataset = config["dataset"] | {"size": run["task"]["size"]}
    for node in (dataset, *config["tests"].values()):
        for key in node.keys() & {"root", "file"}:
            node[key] = _where_it_is(node[key], run)
    has_unnamed_classes = "classes" in dataset and not (dataset["classes"] or dataset.get("ids"))
    if has_unnamed_classes:  # other data may lack some of them
        left_out = [*dataset["ood_classes"], *dataset.get("ignore", ())]
        dataset["classes"] = [*_without_interpolations(run["task"]["classes"]), *left_out]
    for group in INHERITED_GROUPS:
        settings = {group: dataset if group == "dataset" else config[group]}
        if group == "method":
            settings["num_estimators"] = config["num_estimators"]
        store(group, settings)

    settings = {
        "defaults": [{f"override /{group}": name} for group in INHERITED_GROUPS],
        "weights": weights,
        "saved_choices": _without_interpolations(run["choices"]),
        **{key: config[key] for key in INHERITED_SETTINGS},
        "trainer": {key: config["trainer"][key] for key in INHERITED_TRAINER_SETTINGS},
        # The network's input stays as it was under another data set too.
        "dataset": {key: dataset[key] for key in ("size", "tile", "mean", "std")},
    }
    data_dir = _where_it_is(config["data_dir"], run)
    if Path(data_dir).expanduser().is_dir():
        settings["data_dir"] = data_dir
    store(GROUP, settings)


def _where_it_is(path: str, run: dict[str, Any]) -> str:
    """A relative path is taken from where the run was started, if it is still there."""
    started_in = run["environment"].get("working_dir", ".")
    there = Path(started_in, Path(path).expanduser())
    is_elsewhere = there.exists() and there.resolve() != Path(path).expanduser().resolve()
    return _without_interpolations(str(there)) if is_elsewhere else path


def _without_interpolations(value: Any) -> Any:
    """Stored text stays text, where OmegaConf would call a resolver for ${name:...}."""
    if isinstance(value, dict):
        return {key: _without_interpolations(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_interpolations(inner) for inner in value]
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return value

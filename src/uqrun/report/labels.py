"""Sorting runs into rows, by naming each for what it differs in. Equal names make one row."""

from collections import defaultdict

from uqrun.report.runs import Run
from uqrun.storage.files import digest

# These go without saying, even beside a run that has another value.
UNREMARKABLE = {
    ("calibration", "none"),
    ("conformal", "none"),
    ("weights", "null"),
    ("member", "0"),
    ("scores", "null"),
    ("risk", "null"),
    ("feature_layer", "null"),
    ("start_from", "null"),
    ("weights_key", "null"),
}
UNKNOWN_DATA = "unknown"


def label_runs(runs: list[Run]) -> list[str]:
    """The method, the settings that differ, and then the training data and the code if they do."""
    labels = [" ".join(words) for words in zip(_by_settings(runs), _by_data(runs))]
    alike: dict[str, list[Run]] = defaultdict(list)
    for run, label in zip(runs, labels):
        alike[label].append(run)
    return [f"{label.strip()}{_by_code(run, alike[label])}" for run, label in zip(runs, labels)]


def training_data_of(run: Run, others: list[Run]) -> str:
    """Equal for runs that trained on the same images.

    Release 0.1 recorded only settings. Such a run is taken to have had the images that all the
    later runs with those settings had.
    """
    if run.origin.data:
        return run.origin.data
    if run.has_bare_weights:
        return UNKNOWN_DATA
    matching = {one.origin.data for one in others if one.data_settings == run.data_settings}
    known = [data for data in matching if data]
    return known[0] if len(known) == 1 else str(run.data_settings)


def _by_settings(runs: list[Run]) -> list[str]:
    all_keys = {key for run in runs for key in run.settings}
    values_seen: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for run in runs:
        brings_its_loss = run.method == run.settings["loss"]  # as method=dec does
        for key in all_keys:
            if not (key == "loss" and brings_its_loss):
                values_seen[_scope(run, key)].add(run.settings.get(key))

    def label(run: Run) -> str:
        words = [run.method]
        for key, value in run.settings.items():
            differs = len(values_seen[_scope(run, key)]) > 1
            if differs and key != "method" and (key, value) not in UNREMARKABLE:
                words.append(f"{key}={value}")
        return " ".join(words)

    return [label(run) for run in runs]


def _scope(run: Run, key: str) -> tuple[str, str]:
    """A group's own settings are compared only among the runs that chose the same option of it."""
    group, dot, _ = key.partition(".")
    option = run.settings.get(group, "") if dot else ""
    return key, option


def _by_data(runs: list[Run]) -> list[str]:
    """Each set of training data is named after its first run."""
    data = [training_data_of(run, runs) for run in runs]
    firsts: dict[str, Run] = {}
    for key, run in zip(data, runs):
        if not run.has_bare_weights:  # its `weights` names it already
            firsts.setdefault(key, run)
    if len(firsts) < 2:
        return [""] * len(runs)

    roots_differ = len({run.dataset_root for run in firsts.values()}) > 1
    names = {}
    for key, run in firsts.items():
        words = [f"dataset.root={run.dataset_root}"] if roots_differ and run.dataset_root else []
        if run.origin.images:
            words.append(f"({run.origin.images:,} training images)")
        names[key] = " ".join(words)
    if len(set(names.values())) < len(names):
        names = {key: f"{name} data={digest(key)[:4]}".strip() for key, name in names.items()}
    return [names.get(key, "") for key in data]


def _by_code(run: Run, alike: list[Run]) -> str:
    """What tells a run from others that have its settings and its data."""
    codes = {other.origin.code for other in alike if other.origin.code}
    if run.origin.code:
        return f" code={run.origin.code[:4]}" if len(codes) > 1 else ""
    # Release 0.1 recorded no code. That one seed gave two networks shows that something differed.
    same_seed = [other for other in alike if other.seed == run.seed and other is not run]
    if any(other.networks != run.networks for other in same_seed):
        return f" network={min(run.networks)[:4]}"
    return ""

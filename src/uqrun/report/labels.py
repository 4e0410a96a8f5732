"""Naming runs by their method and by the settings in which they differ."""

from collections import defaultdict

from uqrun.report.runs import Run

# These go without saying, even beside a run that has another value.
UNREMARKABLE = {
    ("calibration", "none"),
    ("conformal", "none"),
    ("weights", "null"),
    ("member", "0"),
}


def label_runs(runs: list[Run]) -> list[str]:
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

"""The few sentences with which a report opens: which row is best, by how much, and at what cost."""

from uqrun.errors import some_of
from uqrun.report.columns import Column, column, scores_in
from uqrun.report.comparison import Study, Table
from uqrun.report.rows import Row

NOTABLE_COST = 1.2  # times another row's


def findings(study: Study, scores: list[str] | None = None) -> list[str]:
    """`scores` are those that may be named, by default all."""
    test = study.main_table
    quality = column("miou" if study.task.segmentation else "accuracy")
    sentences = [
        f"Accuracy: {_ranking(test.rows, quality, test)}",
        f"Calibration: {_ranking(test.rows, column('ece'), test)}",
    ]
    for table in study.tables:
        if not table.role.is_shifted and (words := _on_unknowns(table, test, scores)):
            sentences.append(f"Finding unknowns in {table.test_set}: {words}")
    for row in test.rows:
        missed = [name for run in row.runs for name in run.results["test"]["never_predicted"]]
        if missed:
            sentences.append(f"{row.label} never predicts {some_of(dict.fromkeys(missed))}.")
    return sentences


def _on_unknowns(table: Table, test: Table, allowed: list[str] | None) -> str | None:
    """The best score, and then the rows by that score."""
    best_of = {
        score: max(row.cells[name].mean for row in table.rows if name in row.cells)
        for score in scores_in(name for row in table.rows for name in row.cells)
        for name in [f"detection.{score}.aupr"]
        if allowed is None or score in allowed
    }
    if not best_of:
        return None
    score = max(best_of, key=best_of.__getitem__)
    metric = column(f"detection.{score}.aupr")
    words = f"{score} has the highest AUPR here, {_shown(best_of[score], metric)}"
    if score != "entropy" and "entropy" in best_of:
        words += f", where entropy reaches {_shown(best_of['entropy'], metric)}"
    rows = [row for row in table.rows if metric.name in row.cells]
    return f"{words}. By that score, {_ranking(rows, metric, test)}" if rows[1:] else f"{words}."


def _ranking(rows: list[Row], metric: Column, test: Table) -> str:
    sign = -1 if metric.better == "higher" else 1
    rows = [row for row in rows if metric.name in row.cells]
    if not rows:
        return "the set has no known labels."
    best, *others = sorted(rows, key=lambda row: sign * row.cells[metric.name].mean)
    title = metric.title.partition(",")[0]
    value = _shown(best.cells[metric.name].mean, metric)
    if not others:
        return f"{best.label} has an {title} of {value}."

    verdicts = {other: best.against(other, [metric.name])[metric.name].verdict for other in others}
    beaten = [other for other in others if verdicts[other] == "better"]
    if not beaten:
        return _without_a_winner(best, others, metric)
    rival = best.baseline if best.baseline and best.baseline in beaten else beaten[0]
    lead = metric.show(abs(best.cells[metric.name].mean - rival.cells[metric.name].mean))
    words = (
        f"{best.label} is best, with an {title} of {value}. That is {lead} points better than "
        f"{rival.label}, {_cost(best, rival, test)}."
    )
    if tied := [other.label for other in others if other not in beaten]:
        words += f" It is not clearly ahead of {some_of(tied)}."
    return words


def _without_a_winner(leader: Row, others: list[Row], metric: Column) -> str:
    """Other rows may still differ clearly from their baselines."""
    first, last = (_shown(row.cells[metric.name].mean, metric) for row in (leader, others[-1]))
    span = f"{metric.title.partition(',')[0]} {first}" + (f" to {last}" if last != first else "")
    marked = [
        f"{row.label} is {row.cells[metric.name].verdict} than {row.baseline.label}"
        for row in others
        if row.baseline and row.cells[metric.name].verdict in ("better", "worse")
    ]
    words = f"nothing separates the methods ({span})."
    if marked:
        words = f"no method is clearly best ({span}), but {some_of(marked)}."
    if not all(leader.may_be_marked_against(other) for other in others):
        words += (
            f" {leader.label} leads, but it takes three seeds of each on the same training data "
            "to tell that from luck."
        )
    return words


def _cost(row: Row, rival: Row, test: Table) -> str:
    costs = {one.label: one.costs for one in test.rows}
    ours, theirs = costs[row.label], costs[rival.label]
    times = {"train": (ours.train_s, theirs.train_s), "test": (ours.test_s, theirs.test_s)}
    dearer = [
        f"{seconds / other:.1f} times as long to {stage}"
        for stage, (seconds, other) in times.items()
        if other and seconds / other >= NOTABLE_COST
    ]
    return f"and takes {' and '.join(dearer)}" if dearer else "at little or no further cost in time"


def _shown(value: float, metric: Column) -> str:
    return f"{metric.show(value)}%"

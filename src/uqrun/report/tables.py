"""A comparison as tables of text, and as the lines of report.csv."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from uqrun.errors import some_of
from uqrun.report.choices import Choices
from uqrun.report.columns import (
    DECIDED,
    DETECTION_METRICS,
    HEADLINE,
    OF_A_CLASS,
    Column,
    column,
    scores_in,
)
from uqrun.report.comparison import Study, Table
from uqrun.report.rows import Cell, Row

MARKS = {"better": " ▲", "worse": " ▼"}
LEGEND = (
    "Means over seeds ± the longer side of a 95% interval over seeds and images. "
    "▲ is better and ▼ is worse than the baseline: the paired interval excludes zero, "
    "and the difference is not tiny. Marks need three seeds, or a shared checkpoint. "
    "ECE is biased upwards, so its interval is only the estimator's spread."
)
MOST_CLASS_COLUMNS = 20
CSV_HEADER = [
    "study",
    "set",
    "method",
    "seeds",
    "metric",
    "mean",
    "low",
    "high",
    "baseline",
    "difference",
    "difference_low",
    "difference_high",
    "verdict",
    "train_s",
    "test_s",
    "parameters",
]


@dataclass(frozen=True)
class TextCell:
    text: str
    difference: str = ""  # from the baseline, with its interval
    verdict: str = ""


@dataclass(frozen=True)
class TextTable:
    title: str
    heading: str  # for where the study is named already
    header: list[str]
    cells: list[list[TextCell]]
    text_columns: int  # those at the left, which hold words and not numbers

    @property
    def lines(self) -> list[list[str]]:
        return [[cell.text for cell in line] for line in self.cells]


def text_tables(study: Study, choices: Choices) -> list[TextTable]:
    """Shifted sets are left to the plots and the CSV file."""
    tables = []
    for table in study.tables:
        if table.role.is_shifted:
            continue
        is_main = table.role.kind == "main"
        columns = table.columns(choices.metrics or HEADLINE)
        tables.append(_by_row(study, table, columns, with_costs=is_main))
        tables.append(_by_score(study, table, choices))
        if not choices.metrics:
            tables.append(_by_row(study, table, table.columns(DECIDED), topic="decisions"))
        if is_main:
            usual = ["iou"] if study.task.segmentation else ["recall", "f1"]
            by_class = choices.by_class or ([] if choices.metrics else usual)
            tables += [_by_class(study, table, OF_A_CLASS[name]) for name in by_class]
    return [table for table in tables if table]


def _by_row(
    study: Study, table: Table, columns: list[Column], topic: str = "", *, with_costs: bool = False
) -> TextTable | None:
    if not columns:
        return None
    lines = []
    for row in table.rows:
        cells = [*_names(row, table), TextCell(str(len(row.runs)))]
        cells += [_text_cell(row.cells.get(one.name), one) for one in columns]
        if with_costs:
            costs = row.costs
            cells.append(TextCell(f"{costs.train_s:.0f}"))
            cells.append(TextCell(f"{costs.test_s:.1f}"))
            cells.append(TextCell(f"{costs.parameters:,.0f}"))
        lines.append(cells)
    header = [one.heading for one in columns]
    if with_costs:
        header += ["Train (s)", "Test (s)", "Parameters"]
    return _titled(study, table, topic, header, lines)


def _by_score(study: Study, table: Table, choices: Choices) -> TextTable | None:
    metrics = [name for name in choices.metrics or DETECTION_METRICS if name in DETECTION_METRICS]
    lines = []
    for row in table.rows:
        present = scores_in(row.cells)
        for score in (one for one in choices.scores or present if one in present):
            columns = [column(f"detection.{score}.{metric}") for metric in metrics]
            cells = [*_names(row, table), TextCell(score), TextCell(str(len(row.runs)))]
            lines.append(cells + [_text_cell(row.cells.get(one.name), one) for one in columns])
    if not (lines and metrics):
        return None
    header = [f"{metric.upper()} (%)" for metric in metrics]
    return _titled(study, table, "finding unknowns", header, lines, further_names=["Score"])


def _by_class(study: Study, table: Table, metric: Column) -> TextTable | None:
    columns = table.columns([f"per_class.{name}.{metric.name}" for name in study.task.classes])
    topic = f"{metric.heading} by class"
    if len(columns) > MOST_CLASS_COLUMNS:
        sign = -1 if metric.better == "lower" else 1
        first = table.rows[0].cells
        columns.sort(key=lambda one: sign * first.get(one.name, Cell(0)).mean)
        columns = columns[:MOST_CLASS_COLUMNS]
        topic += f", the {MOST_CLASS_COLUMNS} worst"
    found = _by_row(study, table, columns, topic)
    if found:
        found.header[-len(columns) :] = [one.title for one in columns]
    return found


def _has_several_baselines(table: Table) -> bool:
    return len({row.baseline for row in table.rows if row.baseline}) > 1


def _names(row: Row, table: Table) -> list[TextCell]:
    if _has_several_baselines(table):
        return [TextCell(row.label), TextCell(row.baseline.label if row.baseline else "")]
    return [TextCell(row.label)]


def _titled(
    study: Study,
    table: Table,
    topic: str,
    header: list[str],
    lines: list[list[TextCell]],
    further_names: Sequence[str] = (),
) -> TextTable:
    names = ["Method", "Against"] if _has_several_baselines(table) else ["Method"]
    names += further_names
    result = table.rows[0].first_run.results[table.test_set]
    heading = ", ".join(filter(None, [table.test_set, topic]))
    notes = list(result["notes"])
    if topic == "decisions":
        notes += _notes_on_decisions(table)
    where = f"{study.title}: {heading}"
    if table.role.kind != "main":
        where = f"{study.dataset}: {heading}, {result['images']:,} images"
    return TextTable(
        title="; ".join([where, *notes]),
        heading="; ".join([f"{heading} ({result['images']:,} images)", *notes]),
        header=[*names, "Seeds", *header],
        cells=lines,
        text_columns=len(names),
    )


def _notes_on_decisions(table: Table) -> list[str]:
    """One that holds for only some runs names their rows."""
    runs = [(row.label, run) for row in table.rows for run in row.runs]
    labels: dict[str, list[str]] = defaultdict(list)
    for label, run in runs:
        for note in run.metrics["decisions"]["notes"]:
            labels[note].append(label)
    return [
        note if len(rows) == len(runs) else f"in a run of {some_of(dict.fromkeys(rows))}, {note}"
        for note, rows in labels.items()
    ]


def _text_cell(cell: Cell | None, metric: Column) -> TextCell:
    if cell is None:
        return TextCell("-")
    text = metric.show(cell.mean)
    if cell.interval:
        low, high = cell.interval
        text += f" ± {metric.show(max(high - cell.mean, cell.mean - low))}"
    difference = "" if cell.difference is None else metric.show(cell.difference, signed=True)
    if cell.difference_interval:
        bounds = [metric.show(bound, signed=True) for bound in cell.difference_interval]
        difference += " [{},\N{NO-BREAK SPACE}{}]".format(*bounds)
    return TextCell(text + MARKS.get(cell.verdict, ""), difference, cell.verdict)


def csv_lines(studies: list[Study]) -> Iterator[list[object]]:
    """Every metric on every set, one to a line, as fractions."""
    yield list(CSV_HEADER)
    for study in studies:
        for table in study.tables:
            for row in table.rows:
                yield from _csv_lines_of(study, row)


def _csv_lines_of(study: Study, row: Row) -> Iterator[list[object]]:
    costs = row.costs
    no_interval = (None, None)
    for name, cell in row.cells.items():
        yield [
            study.title,
            row.test_set,
            row.label,
            len(row.runs),
            name,
            cell.mean,
            *(cell.interval or no_interval),
            row.baseline.label if row.baseline else None,
            cell.difference,
            *(cell.difference_interval or no_interval),
            cell.verdict,
            *costs,
        ]

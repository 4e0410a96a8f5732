"""A comparison as tables of text, and as the lines of report.csv."""

from collections.abc import Iterator
from dataclasses import dataclass

from uqrun.report.columns import Column
from uqrun.report.comparison import Study, Table
from uqrun.report.rows import Cell, Row

MARKS = {"better": " ▲", "worse": " ▼", "": ""}
LEGEND = (
    "Means over seeds ± half the width of a 95% interval over seeds and images. "
    "▲ is better and ▼ is worse than the baseline: the paired interval excludes zero. "
    "Marks need three seeds, or a shared checkpoint. "
    "ECE is biased upwards, so its interval is only the estimator's spread."
)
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
    test_set: str
    header: list[str]
    cells: list[list[TextCell]]
    text_columns: int  # those at the left, which hold words and not numbers

    @property
    def lines(self) -> list[list[str]]:
        return [[cell.text for cell in line] for line in self.cells]


def text_tables(study: Study) -> list[TextTable]:
    """Shifted sets are left to the plots and the CSV file."""
    return [_text_table(study, table) for table in study.tables if not table.role.is_shifted]


def _text_table(study: Study, table: Table) -> TextTable:
    columns = table.columns
    with_costs = table.role.kind == "main"
    several_baselines = len({row.baseline for row in table.rows if row.baseline}) > 1

    def line(row: Row) -> list[TextCell]:
        cells = [TextCell(row.label)]
        if several_baselines:
            cells.append(TextCell(row.baseline.label if row.baseline else ""))
        cells.append(TextCell(str(len(row.runs))))
        cells += [_text_cell(row.cells.get(column.name), column) for column in columns]
        if with_costs:
            costs = row.costs
            cells.append(TextCell(f"{costs.train_s:.0f}"))
            cells.append(TextCell(f"{costs.test_s:.1f}"))
            cells.append(TextCell(f"{costs.parameters:,.0f}"))
        return cells

    names = ["Method", "Against"] if several_baselines else ["Method"]
    header = [*names, "Seeds", *(column.heading for column in columns)]
    if with_costs:
        header += ["Train (s)", "Test (s)", "Parameters"]
    result = table.rows[0].first_run.results[table.test_set]
    own_size = "" if with_costs else f", with its own {result['images']:,} images"
    return TextTable(
        title="; ".join([f"{study.title}: {table.test_set}{own_size}", *result["notes"]]),
        test_set=table.test_set,
        header=header,
        cells=[line(row) for row in table.rows],
        text_columns=len(names),
    )


def _text_cell(cell: Cell | None, column: Column) -> TextCell:
    if cell is None:
        return TextCell("-")
    text = column.show(cell.mean)
    if cell.interval:
        low, high = cell.interval
        text += f" ± {column.show((high - low) / 2)}"
    difference = "" if cell.difference is None else column.show(cell.difference, signed=True)
    if cell.difference_interval:
        bounds = [column.show(bound, signed=True) for bound in cell.difference_interval]
        difference += " [{},\N{NO-BREAK SPACE}{}]".format(*bounds)
    return TextCell(text + MARKS[cell.verdict], difference, cell.verdict)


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

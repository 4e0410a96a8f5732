"""Reading a manifest: a CSV file, as spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from charset_normalizer import from_bytes

from uqrun.errors import Refusal

Column = Literal["image", "label", "mask", "split", "group"]
COLUMNS: tuple[Column, ...] = ("image", "label", "mask", "split", "group")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = ",;\t|"
WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+")  # as a column with a gap is saved


@dataclass(frozen=True)
class Table:
    file: Path
    cells: dict[Column, list[str]]  # for each column that it has
    line_numbers: list[int]
    header: list[str]

    def paths(self, column: Column) -> list[Path]:
        """Relative ones start at the table's own folder."""
        return [self.file.parent / cell.replace("\\", "/") for cell in self.cells[column]]

    def names(self, column: Column) -> list[str]:
        """Cells that differ only by case take their commonest spelling."""
        cells = [
            found[1] if (found := WHOLE_NUMBER.fullmatch(cell)) else cell
            for cell in self.cells.get(column, [""] * len(self.line_numbers))
        ]
        counts = Counter(cells)
        rarest_first = sorted(counts, key=lambda cell: (counts[cell], cell))
        spellings = {cell.casefold(): cell for cell in rarest_first}
        return [spellings[cell.casefold()] for cell in cells]


def read_table(file: Path, headers: dict[Column, str] | None) -> Table:
    """`headers` gives those that are not the columns' own names."""
    if not file.is_file():
        raise Refusal(f"dataset.file: there is no file {file.absolute()}.")
    text = from_bytes(file.read_bytes(), cp_isolation=ENCODINGS).best()
    if text is None:
        raise Refusal(f"{file} is not a text file. Save it as CSV.")
    wanted = {column: column for column in COLUMNS} | (headers or {})
    for separator in SEPARATORS:
        try:
            rows = list(csv.reader(io.StringIO(str(text), newline=""), delimiter=separator))
        except csv.Error as error:
            raise Refusal(f"{file} is not CSV: {error}.") from error
        for number, row in enumerate(rows):
            places = _places(row, wanted)
            if "image" in places and places.keys() & {"label", "mask"}:
                _check_header(file, row, places, headers or {})
                return _table(file, places, rows, header_number=number)
    raise Refusal(
        f"{file} has no header with {wanted['image']}, and {wanted['label']} or {wanted['mask']}. "
        "Name its own headers, as in 'dataset.columns={image:path,label:diagnosis}'."
    )


def _places(row: list[str], wanted: dict[Column, str]) -> dict[Column, int]:
    cells = _folded(row)
    return {
        column: cells.index(header.casefold())
        for column, header in wanted.items()
        if header.casefold() in cells
    }


def _folded(row: list[str]) -> list[str]:
    return [cell.strip().casefold() for cell in row]


def _check_header(
    file: Path, row: list[str], places: dict[Column, int], given: dict[Column, str]
) -> None:
    if absent := given.keys() - places.keys():
        raise Refusal(f"dataset.columns: {file} has no column {given[min(absent)]}.")
    cells = _folded(row)
    for place in places.values():
        if cells.count(cells[place]) > 1:
            raise Refusal(f"{file} has two columns called {row[place]}. Rename one.")


def _table(
    file: Path, places: dict[Column, int], rows: list[list[str]], header_number: int
) -> Table:
    table = Table(
        file, cells={column: [] for column in places}, line_numbers=[], header=rows[header_number]
    )
    for line_number, row in enumerate(rows[header_number + 1 :], start=header_number + 2):
        if not "".join(row).strip():
            continue
        table.line_numbers.append(line_number)
        for column, place in places.items():
            cell = row[place].strip() if place < len(row) else ""
            if not cell:
                raise Refusal(f"{file}, line {line_number}: its {column} is empty.")
            table.cells[column].append(cell)
    return table

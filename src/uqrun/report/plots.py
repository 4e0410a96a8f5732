"""Drawing and saving all of a study's charts and pictures."""

import io
import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from uqrun.report.charts import charts
from uqrun.report.comparison import Study
from uqrun.report.pictures import pictures
from uqrun.report.rows import Row
from uqrun.storage.files import digest, write_bytes

MOST_ROWS = 8
LONGEST_NAME = 100
STYLE: Any = {
    "text.parse_math": False,  # so that a name with a dollar sign stays text
    "text.usetex": False,
    "font.size": 9,
    "pdf.fonttype": 42,  # TrueType, which journals ask for
    "savefig.dpi": 120,
}


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def save(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix.removeprefix("."))
    write_bytes(path, content.getbuffer())


def draw_all(study: Study, folder: Path, *, pdf: bool) -> list[Path]:
    """Returns the PNG files."""
    rows = _rows_to_draw(study.main_table.rows)
    paths = []
    with style():
        for name, figure in itertools.chain(charts(study, rows), pictures(study, rows)):
            path = folder / f"{_as_file_name(name)}.png"
            save(figure, path)
            if pdf:
                save(figure, path.with_suffix(".pdf"))
            paths.append(path)
    return paths


def _as_file_name(name: str) -> str:
    """A plot's name may hold a test set's, which is any text that a run's folder gives."""
    plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:LONGEST_NAME]
    return plain if plain == name else f"{plain}_{digest(name)[:4]}"


def _rows_to_draw(rows: list[Row]) -> list[Row]:
    """Of many: the first, then each method's best by NLL, and then the next best."""
    first, *others = rows
    ranked = [first, *sorted(others, key=lambda row: row.cells["nll"].mean)]
    best_of_method: dict[str, Row] = {}
    for row in ranked:
        best_of_method.setdefault(row.method, row)
    best = list(best_of_method.values())
    rest = [row for row in ranked if row not in best]
    chosen = (best + rest)[:MOST_ROWS]
    return [row for row in rows if row in chosen]

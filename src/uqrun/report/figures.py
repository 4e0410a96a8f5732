"""Drawing and saving all of a study's figures."""

import io
import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from uqrun.files import write_bytes
from uqrun.report.charts import Charts
from uqrun.report.comparison import Study
from uqrun.report.pictures import pictures

MOST_ROWS = 8


@contextmanager
def style() -> Iterator[None]:
    """In which a name with a dollar sign stays text."""
    settings = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "pdf.fonttype": 42, "savefig.dpi": 120}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def save(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:])
    write_bytes(path, content.getbuffer())


def draw(study: Study, folder: Path, pdf: bool) -> list[Path]:
    """Returns the PNG files. Of many rows, the figures show the first, each method's best, and the next best."""
    first, *others = study.tables[0].rows
    others.sort(key=lambda row: row.cells["nll"].mean)
    leaders = {row.runs[0].method: row for row in reversed([first, *others])}.values()
    best = [first, *sorted(others, key=lambda row: row not in leaders)][:MOST_ROWS]
    rows, paths = [row for row in study.tables[0].rows if row in best], []
    with style():
        for name, figure in itertools.chain(Charts(study, rows).all(), pictures(study, rows)):
            paths.append(folder / f"{name}.png")
            for suffix in (".png", ".pdf")[: 1 + pdf]:
                save(figure, paths[-1].with_suffix(suffix))
    return paths

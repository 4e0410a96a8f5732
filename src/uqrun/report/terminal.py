"""Tables on the screen. Nothing in a cell is read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

WIDTH_IN_A_FILE = 240


def print_table(
    title: str, header: Sequence[str], lines: Iterable[Sequence[str]], *, text_columns: int = 1
) -> None:
    """A line with a single cell heads a section. Columns past the `text_columns` hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        is_text = number < text_columns
        table.add_column(Text(name), justify="left" if is_text else "right", overflow="fold")
    for line in lines:
        table.add_row(*map(Text, line), style="bold" if len(line) == 1 else None)
    console = Console()
    if not console.is_terminal:
        console.width = WIDTH_IN_A_FILE
    console.print(Text(f"\n{title}", "bold"), table)

"""Tables on the screen. Nothing in a cell is read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """A row with a single cell heads a section."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        table.add_column(Text(name), justify="left" if number < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row), style="bold" if len(row) == 1 else None)
    console = Console()
    if not console.is_terminal:
        console.width = 240
    console.print(Text(f"\n{title}", "bold"), table)

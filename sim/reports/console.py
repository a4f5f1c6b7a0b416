"""A table on standard output."""

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from sim.reports.table import Table


def print_table(table: Table) -> None:
    shown = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for index, column in enumerate(table.heads):
        numeric = table.is_numeric(index)
        widest = max((len(str(row[index])) for row in table.rows), default=0)
        least = max([widest * numeric, *map(len, column.split())])
        shown.add_column(
            column, justify="right" if numeric else "left", overflow="fold", min_width=least
        )
    for row in table.rows:
        shown.add_row(*(Text(str(c), "bold" * getattr(c, "is_best", False)) for c in row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 250
    console.print(f"\n{table.title}", style="bold")
    console.print(shown, crop=False)
    if table.note:
        print(table.note)

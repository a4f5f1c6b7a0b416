"""Results on standard output."""

import rich.box
import rich.table
from rich.console import Console

from sim.reports import summary
from sim.reports.table import Table
from sim.runs.folder import Run
from sim.studies.folder import Study, open_study


def print_table(table: Table) -> None:
    shown = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for index, column in enumerate(table.columns):
        numeric = table.is_numeric(index)
        widest = max((len(str(row[index])) for row in table.rows), default=0)
        least = max(widest * numeric, *map(len, column.split()))
        shown.add_column(
            column, justify="right" if numeric else "left", overflow="fold", min_width=least
        )
    for row in table.rows:
        shown.add_row(*map(str, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 250
    console.print(f"\n{table.title}", style="bold")
    console.print(shown, crop=False)
    if table.note:
        print(table.note)


def print_study(study: Study) -> None:
    groups = summary.groups_of(study)
    few = study.kind in ("run", "compare")
    for table in summary.tables_of(study, groups):
        if few or table.name != "ledger":
            print_table(table)
    print()
    if study.kind == "compare" and groups:
        print(summary.held_equal(groups))
    for line in summary.remarks(groups):
        print(line)
    print(f"Folder: {study.path}")


def print_run(run: Run) -> None:
    print_study(open_study(run.path))

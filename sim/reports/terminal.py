"""A run or a study on standard output."""

from sim.reports.console import print_table
from sim.reports.groups import groups_of
from sim.reports.remarks import remarks_on
from sim.reports.tables import remarks_on_edges, tables_of
from sim.reports.wording import held_equal
from sim.runs.folder import Run
from sim.studies.folder import Study, open_study


def print_study(study: Study) -> None:
    groups = groups_of(study)
    few = study.kind in ("run", "compare")
    for table in tables_of(study, groups):
        if few or not table.appendix:
            print_table(table)
    print()
    if study.kind == "compare" and groups:
        print(held_equal(groups))
    for line in remarks_on_edges(study) + remarks_on(groups):
        print(line)
    print(f"Folder: {study.path}")


def print_run(run: Run) -> None:
    print_study(open_study(run.path))

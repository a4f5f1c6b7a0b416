"""Which tables a study shows, with those of tuning and of what was logged."""

from sim.reports import summary
from sim.reports.groups import Group, groups_of, name_of
from sim.reports.spread import with_interval
from sim.reports.table import Table, number
from sim.studies.folder import Study
from sim.studies.tuning import searches


def logged_table(groups: list[Group]) -> Table | None:
    def figure(group: Group, name: str) -> str:
        return with_interval(group.values(lambda result: result["logged"].get(name)), ".3g")

    runs = [run for group in groups for run in group.runs.values()]
    if not (names := dict.fromkeys(name for run in runs for name in run.result["logged"])):
        return None
    rows = [[*group.labels.values(), *(figure(group, name) for name in names)] for group in groups]
    title = "What the methods logged, in their last rounds"
    return Table("logged", title, [*groups[0].labels, *names], rows, labels=len(groups[0].labels))


def tuning_tables(study: Study) -> list[Table]:
    found = searches(study)
    keys = list(dict.fromkeys(k for search in found for c in search.candidates for k in c.tuned))
    columns, trials, best = [*found[0].labels, *keys, "validation %"], [], []
    for search in found:
        for each in search.candidates:
            row = [*search.labels.values(), *(each.tuned.get(key, "–") for key in keys)]
            trials.append([*row, number(each.validation_accuracy)])
            best += trials[-1:] * (each is search.best)
    seeds = sorted({cell.settings.seed for cell in study.cells if cell.is_trial})
    note = f"Trials ran on seed {', '.join(map(str, seeds))}, which the other tables leave out."
    return [
        Table("best", "The best settings, by the validation frames", columns, best, note),
        Table("trials", "All trials", columns, trials, appendix=True),
    ]


def remarks_on_edges(study: Study) -> list[str]:
    return [
        f"{name_of(search.labels)}: its best {key}, {search.best.tuned[key]}, is the {edge} "
        f"tried. Add {edge.removesuffix('st')}r ones with `flower-amc resume DIR --over {key}=...`."
        for search in searches(study)
        if search.best
        for key, edge in search.edges().items()
    ]


def tables_of(study: Study, groups: list[Group]) -> list[Table]:
    tuning = tuning_tables(study) if study.kind == "tune" else []
    if not groups:
        return tuning
    tables = (
        summary.accuracy_table(groups, validation=study.kind == "sweep"),
        *tuning,
        summary.client_table(groups),
        summary.time_table(groups),
        logged_table(groups),
        summary.difference_table(groups) if study.kind in ("sweep", "tune") else None,
        summary.ledger_table(groups),
        summary.delivery_table(groups),
    )
    return [table for table in tables if table]


def in_a_notebook(study: Study) -> str:
    tables = tables_of(study, groups_of(study))
    return "".join(table._repr_html_() for table in tables if not table.appendix)

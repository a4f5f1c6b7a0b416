"""The report: one self-contained page, with each table and figure as files beside it."""

import base64
from pathlib import Path

from sim.reports import repeat
from sim.reports.canvas import Picture
from sim.reports.clients import pictures_of_clients
from sim.reports.clock import pictures_in_time
from sim.reports.columns import Folder, study_in
from sim.reports.figures import pictures_of
from sim.reports.groups import groups_of
from sim.reports.headline import described, headline
from sim.reports.lines import MOST_LINES, MOST_PANELS
from sim.reports.remarks import remarks_on
from sim.reports.table import TEMPLATES, Table
from sim.reports.tables import remarks_on_edges, tables_of
from sim.reports.wording import held_equal
from sim.reports.writing import require_no_result_at
from sim.studies.folder import Study
from sim.system.files import require_writable, write_atomically

_TYPES = {
    "csv": "text/csv",
    "tex": "application/x-tex",
    "png": "image/png",
    "pdf": "application/pdf",
    "toml": "application/toml",
}
_MOST_ROWS_IN_THE_BODY = 40


def save(folder: Path, tables: list[Table], pictures: list[Picture]) -> dict[str, bytes]:
    """Write tables as CSV and LaTeX, and figures as PDF and PNG. Returns the files, by name."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        f"{each.name}.{form}": each.rendered(form) for each in pictures for form in ("png", "pdf")
    }
    for table in tables:
        files |= {f"{table.name}.csv": table.csv(), f"{table.name}.tex": table.latex().encode()}
    for name in files:
        require_no_result_at(folder / name)
    for name, data in files.items():
        write_atomically(folder / name, data)
    return files


def _address(name: str, data: bytes) -> str:
    """With the file in it, as the page may be sent alone."""
    return f"data:{_TYPES[name.rpartition('.')[2]]};base64,{base64.b64encode(data).decode()}"


def write_report(study: Study, folder: Path) -> Path:
    groups = groups_of(study)
    tables, remarks = tables_of(study, groups), remarks_on_edges(study) + remarks_on(groups)
    assumptions: tuple[str, ...] = ()
    if study.kind == "reproduce" and groups:
        from sim.reports.paper import Reproduction, paper_results
        from sim.studies.reproduce import assumptions_of

        own_tables, pictures = paper_results(Reproduction(study, groups))
        tables, remarks, assumptions = own_tables + tables, [], assumptions_of(study)
    else:
        pictures = pictures_of(groups) + pictures_in_time(groups) + pictures_of_clients(groups)
        if len(groups) > MOST_PANELS:
            remarks.append(
                f"A figure shows its first {MOST_PANELS} panels, or {MOST_LINES} points."
            )
    remarks += [f"{name} failed: {reason}" for name, reason in study.failures.items()]
    if unfinished := sum(row["status"] == "unfinished" for row in study.rows):
        remarks.append(f"{unfinished} cells are not finished, and are left out.")
    files = save(folder, tables, pictures)
    command, settings = repeat.repeating(groups, folder) if groups else ("", "")
    files[repeat.FILE] = settings.encode(errors="replace")
    write_atomically(folder / repeat.FILE, files[repeat.FILE])
    long = [t for t in tables if t.appendix or len(t.rows) > _MOST_ROWS_IN_THE_BODY]
    page = TEMPLATES.get_template("page.html").render(
        title=f"{study.kind}: {study.path.name}",
        about=described(groups) if groups else "",
        headline=headline(groups),
        held_equal=held_equal(groups) if study.kind == "compare" and groups else "",
        remarks=remarks,
        assumptions=assumptions,
        tables=[table for table in tables if table not in long],
        appendix=long,
        pictures=pictures,
        files={name: _address(name, data) for name, data in files.items()},
        command=command,
        is_tuned=study.kind == "tune",
        settings=settings,
        versions=groups[0].first.result["versions"] if groups else {},
    )
    write_atomically(folder / "report.html", page.encode(errors="replace"))
    return folder / "report.html"


def report(folder: Folder, out: str | Path | None = None) -> Path:
    """Write a run's or a study's page into `out`, or into its own `report`. Returns the page."""
    study = study_in(folder)
    out = Path(out).expanduser() if out else study.path / "report"
    require_writable(out)
    return write_report(study, out)

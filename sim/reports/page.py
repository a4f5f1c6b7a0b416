"""The report: one self-contained page, with each table and figure as files beside it."""

import base64
from pathlib import Path

import jinja2

from sim.reports import summary
from sim.reports.canvas import Picture
from sim.reports.clients import pictures_of_clients
from sim.reports.clock import pictures_in_time
from sim.reports.figures import MOST_LINES, MOST_PANELS, pictures_of
from sim.reports.remarks import remarks_on
from sim.reports.table import Table
from sim.runs.folder import write_atomically
from sim.studies.folder import Study

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
)


def save(folder: Path, tables: list[Table], pictures: list[Picture]) -> list[bytes]:
    """Write tables as CSV and LaTeX, and figures as PDF and PNG. Returns the PNGs."""
    folder.mkdir(parents=True, exist_ok=True)
    for table in tables:
        write_atomically(folder / f"{table.name}.csv", table.csv())
        write_atomically(folder / f"{table.name}.tex", table.latex().encode())
    images = [picture.rendered("png") for picture in pictures]
    for picture, image in zip(pictures, images, strict=True):
        write_atomically(folder / f"{picture.name}.png", image)
        write_atomically(folder / f"{picture.name}.pdf", picture.rendered("pdf"))
    return images


def write_report(study: Study, folder: Path) -> Path:
    groups = summary.groups_of(study)
    tables, remarks = summary.tables_of(study, groups), remarks_on(groups)
    assumptions: tuple[str, ...] = ()
    if study.kind == "reproduce" and groups:
        from sim.reports.paper import paper_results
        from sim.studies.reproduce import assumptions_of

        own_tables, pictures = paper_results(groups)
        tables, remarks, assumptions = own_tables + tables, [], assumptions_of(study)
    else:
        pictures = pictures_of(groups) + pictures_in_time(groups) + pictures_of_clients(groups)
        if len(groups) > MOST_PANELS:
            remarks.append(
                f"Figures show the first {MOST_LINES} curves and {MOST_PANELS} matrices."
            )
    if study.kind == "compare" and groups:
        remarks.insert(0, summary.held_equal(groups))
    remarks += [f"{name} failed: {reason}" for name, reason in study.failures.items()]
    if unfinished := sum(row["status"] == "unfinished" for row in study.rows):
        remarks.append(f"{unfinished} cells are not finished, and are left out.")
    images = [base64.b64encode(image).decode() for image in save(folder, tables, pictures)]
    long = [t for t in tables if t.appendix or len(t.rows) > 40]
    page = _TEMPLATES.get_template("page.html").render(
        title=f"{study.kind}: {study.path.name}",
        remarks=remarks,
        assumptions=assumptions,
        tables=[table for table in tables if table not in long],
        appendix=long,
        figures=zip(pictures, images, strict=True),
        versions=groups[0].first.result["versions"] if groups else {},
    )
    write_atomically(folder / "report.html", page.encode(errors="replace"))
    return folder / "report.html"

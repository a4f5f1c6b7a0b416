"""Commands that use a finished run or study."""

from pathlib import Path
from typing import Any

import click

import sim
from flower_amc.errors import InputError
from sim.cli.conventions import (
    PATH,
    axes_from,
    changes_from,
    over_option,
    set_option,
    together,
    with_result,
)

folder_argument = click.argument("folder", type=PATH, metavar="DIR")


@click.command()
@folder_argument
@click.option("--out", type=PATH, help="Where to write it. [default: DIR/report]")
@with_result
def report(folder: Path, out: Path | None) -> Any:
    """Write one HTML page, with its figures as PDF and PNG and its tables as CSV and LaTeX."""
    page = sim.report(folder, out)
    print(f"Report: {page}")
    return {"report": page}


for_a_paper = together(
    click.argument("folders", type=PATH, metavar="DIR...", nargs=-1, required=True),
    click.option("--width", type=click.IntRange(1, 2), default=1, help="Columns of an IEEE page."),
    click.option(
        "--spread", type=click.Choice(["interval", "sd"]), default="interval", show_default=True
    ),
)


@click.command()
@for_a_paper
@click.option("--x", required=True, metavar="COLUMN", help="A setting, a result or of the history.")
@click.option("--y", default="accuracy", metavar="COLUMN", show_default=True)
@click.option("--by", multiple=True, metavar="KEY", help="A line for each of its values.")
@click.option("--panels", metavar="KEY", help="A panel for each of its values.")
@click.option("--final", is_flag=True, help="Final results, also if the history has both columns.")
@click.option("--xlabel", help="In place of the column's name and unit.")
@click.option("--ylabel")
@click.option("--out", type=PATH, required=True, help="FILE.pdf, .png, .svg or .eps")
@with_result
def plot(**options: Any) -> Any:
    """Draw any two columns of runs or studies, as a figure for a paper."""
    sim.plot(**options)
    print(f"Figure: {options['out']}")
    return {"figure": options["out"]}


@click.command()
@for_a_paper
@click.option("--rows", multiple=True, default=["method"], metavar="KEY", show_default=True)
@click.option("--columns", metavar="KEY")
@click.option("--value", default="accuracy", metavar="COLUMN", show_default=True)
@click.option("--best", type=click.Choice(["highest", "lowest", "none"]), help="What to mark.")
@click.option("--out", type=PATH, help="FILE.tex, .md or .csv")
@with_result
def table(**options: Any) -> Any:
    """Pivot a result of runs or studies, as a table for a paper."""
    from sim.reports.console import print_table

    print_table(made := sim.table(**options))
    rows = [[getattr(cell, "value", cell) for cell in row] for row in made.rows]
    return [dict(zip(made.heads, row, strict=True)) for row in rows]


@click.command()
@folder_argument
@over_option
@set_option
@with_result
def evaluate(folder: Path, over: tuple[str, ...], assignments: tuple[str, ...]) -> Any:
    """Score a trained model on other links and data."""
    from sim.reports.console import print_table
    from sim.reports.table import Table, number
    from sim.trained.evaluate import evaluate

    axes = {key: [value] for key, value in changes_from(assignments).items()} | axes_from(over)
    run = sim.open_run(folder)
    rows = evaluate(run, axes)
    figures = {
        "accuracy": "accuracy %",
        "accuracy_over_link": "over link %",
        "ceiling": "ceiling %",
    }
    cells = [
        [*(row[k] for k in axes), *(number(row[k]) for k in figures), row["frames"]] for row in rows
    ]
    print_table(
        Table("evaluation", "Accuracy on test frames", [*axes, *figures.values(), "frames"], cells)
    )
    if run.result["personal"] and rows[0]["models"] == 1 < run.settings.clients:
        print("This is client 0's model alone: the folder holds no other.")
    for why in {row["not_scored_over_link"] for row in rows} - {None}:
        print(why)
    return rows


@click.command()
@folder_argument
@click.argument("file", type=PATH)
@set_option
@click.option("--annotate", type=PATH, metavar="FILE.sigmf-meta", help="Write the verdicts there.")
@with_result
def classify(folder: Path, file: Path, assignments: tuple[str, ...], annotate: Path | None) -> Any:
    """Label each frame of a file, and give a verdict for each burst and for the whole."""
    from flower_amc.settings.sources import build
    from sim.reports.verdicts import print_verdicts
    from sim.trained.annotations import require_annotatable, write_annotations
    from sim.trained.classify import classify, open_for

    changes = changes_from(assignments)
    if unused := set(changes) - {"data.layout", "data.variable", "data.sample-type"}:
        raise InputError(
            f"classify takes data.layout, data.variable and data.sample-type, not {min(unused)}."
        )
    run = sim.open_run(folder)
    catalog = open_for(run, file, build(changes, {"data.source": str(file.absolute())}).data)
    if annotate:
        require_annotatable(catalog, annotate)
    result, stretches = classify(run, catalog)
    print_verdicts(result, with_frames=not click.get_current_context().params["as_json"])
    if annotate:
        write_annotations(catalog, result["bursts"], stretches, annotate)
        print(f"Annotations: {annotate}")
    return result


@click.command()
@folder_argument
@click.option("--segments", is_flag=True, help="Write lower.onnx and upper.onnx, split at the cut.")
@click.option("--out", type=PATH, help="The folder to write to. [default: DIR]")
@with_result
def export(folder: Path, segments: bool, out: Path | None) -> Any:
    """Write the trained model as ONNX."""
    from sim.trained.export import export

    files = export(sim.open_run(folder), out or folder, segments)
    print(*files, sep="\n")
    return {"files": files}


@click.command()
@folder_argument
@with_result
def trust(folder: Path) -> Any:
    """Let commands run the plug-ins of a run or study that someone else made."""
    from sim.studies.folder import trust_folder

    trusted = trust_folder(folder)
    print(
        *(f"Trusted: {name}" for name in trusted) if trusted else ["It has no plug-in."], sep="\n"
    )
    return {"trusted": trusted}


@click.command()
@folder_argument
@over_option
@click.option("--out", type=PATH, help="Where to write it. [default: DIR/privacy]")
@with_result
def privacy(folder: Path, over: tuple[str, ...], out: Path | None) -> Any:
    """Measure what the server learns of the frames, in a run or in each cell of a study."""
    from sim.reports.console import print_table
    from sim.reports.page import save
    from sim.reports.privacy import privacy_pictures, privacy_table
    from sim.studies.folder import open_study
    from sim.system.files import require_writable
    from sim.system.progress import Progress
    from sim.trained.privacy import Leak, is_attackable, measure_privacy

    study, axes, leaks = open_study(folder), axes_from(over), []
    asked = [cell for cell in study.cells if not cell.is_trial]
    cells = [c for c in asked if c.name in study.runs and is_attackable(study.runs[c.name])]
    if not cells:
        raise InputError(f"No finished, undiverged run in {folder} sends frames or smashed data.")
    out = out or study.path / "privacy"
    require_writable(out)
    with Progress() as progress:
        if left_out := len(asked) - len(cells):
            progress.say(f"Left out: {left_out} unfinished, diverged or with nothing to attack.")
        advance = progress.task("privacy")
        for done, cell in enumerate(cells):
            advance(done, len(cells), f"{done} of {len(cells)} runs")
            found = measure_privacy(study.runs[cell.name], axes)
            labels = {k + " in training" * (k in axes): v for k, v in cell.labels.items()}
            leaks += [Leak(labels | leak.row, leak.pictures) for leak in found]
        advance(len(cells), len(cells), f"{len(cells)} runs")
    table = privacy_table(leaks)
    print_table(table)
    save(out, [table], privacy_pictures(leaks))
    print(f"Pictures: {out}")
    return [leak.row for leak in leaks]

"""Commands that train."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import sim
from sim.cli.conventions import (
    PATH,
    axes_from,
    changes_from,
    engine_options,
    out_option,
    over_option,
    set_option,
    together,
    with_result,
)

if TYPE_CHECKING:
    from sim.runs.folder import Run
    from sim.studies.folder import Study

tensorboard_option = click.option(
    "--tensorboard", is_flag=True, help="Write TensorBoard events into each run's folder."
)
run_options = together(
    click.argument("source", default="quick", metavar="[PRESET|FILE.toml]"),
    set_option,
    *(
        click.option(f"--{key}", metavar="N", help=f"Short for --set {key}=N.")
        for key in ("clients", "rounds", "seed")
    ),
    engine_options,
    out_option,
    tensorboard_option,
)
methods_option = click.option(
    "--method", "methods", multiple=True, metavar="M", help="A name, FILE.py:Class or module:Class."
)


def _changes(options: dict[str, Any]) -> dict[str, Any]:
    shortcuts = {key: options.pop(key) for key in ("clients", "rounds", "seed")}
    return changes_from(options.pop("assignments"), **shortcuts)


def _axes(methods: tuple[str, ...], over: tuple[str, ...]) -> dict[str, list[Any]]:
    axes = axes_from(over)
    return axes | ({"method": [*methods, *axes.get("method", [])]} if methods else {})


def show_run(run: "Run") -> dict[str, Any]:
    from sim.reports.terminal import print_run

    print_run(run)
    return run.result | {"folder": run.path}


def show_study(study: "Study") -> dict[str, Any]:
    from sim.reports import console, figures, page, paper, terminal
    from sim.reports.groups import groups_of
    from sim.system.files import write_atomically

    groups = groups_of(study)
    if study.kind == "reproduce":
        for table in paper.paper_tables(paper.Reproduction(study, groups)):
            console.print_table(table)
        print(f"\nReport: {page.write_report(study, study.path / 'report')}")
    else:
        terminal.print_study(study)
        if groups:
            write_atomically(
                study.path / "curves.png", figures.learning_curves(groups).rendered("png")
            )
            print(f"Learning curves: {study.path / 'curves.png'}")
    return {"folder": study.path, "cells": study.rows, "failures": study.failures}


@click.command()
@run_options
@methods_option
@with_result
def run(source: str, methods: tuple[str, ...], **options: Any) -> Any:
    """Train one method, and write a run folder."""
    if len(methods) > 1:
        raise click.UsageError("run takes one --method. Use compare for several.")
    changes = _changes(options) | ({"method": methods[0]} if methods else {})
    return show_run(sim.run(source, changes, **options))


@click.command()
@run_options
@methods_option
@with_result
def compare(source: str, methods: tuple[str, ...], **options: Any) -> Any:
    """Train the paper's three methods, or each --method, on equal terms."""
    changes = _changes(options)
    if "method" in changes:
        raise click.UsageError("Name the methods to compare with --method, once for each.")
    chosen = {"methods": methods} if methods else {}
    return show_study(sim.compare(source, changes, **chosen, **options))


@click.command()
@run_options
@methods_option
@over_option
@click.option("--seeds", type=click.IntRange(min=1), help="Seeds a cell, counting up from `seed`.")
@with_result
def sweep(source: str, methods: tuple[str, ...], over: tuple[str, ...], **options: Any) -> Any:
    """Train every combination of settings, in parallel, with intervals over seeds."""
    return show_study(sim.sweep(source, _changes(options), over=_axes(methods, over), **options))


@click.command()
@run_options
@methods_option
@over_option
@click.option("--seeds", type=click.IntRange(min=1), help="Fresh seeds for the best. [default: 3]")
@click.option("--trial-seeds", type=click.IntRange(min=1), default=1, help="Seeds for each value.")
@with_result
def tune(source: str, methods: tuple[str, ...], over: tuple[str, ...], **options: Any) -> Any:
    """Find each method's best settings on validation frames, and compare best with best."""
    return show_study(sim.tune(source, _changes(options), over=_axes(methods, over), **options))


@click.command()
@click.argument("folder", type=PATH, metavar="DIR")
@click.option("--seeds", type=click.IntRange(min=1), help="Add seeds, up to this many.")
@click.option("--over", multiple=True, metavar="KEY=A,B", help="Add values of a varied setting.")
@methods_option
@click.option("--set", "assignments", multiple=True, metavar="steps=K", help="Train for longer.")
@engine_options
@tensorboard_option
@with_result
def resume(folder: Path, methods: tuple[str, ...], over: tuple[str, ...], **options: Any) -> Any:
    """Go on with stopped work, or add seeds, values or steps to finished work."""
    lengths = changes_from(options.pop("assignments"))
    finished = sim.resume(folder, lengths, over=_axes(methods, over), **options)
    return show_study(finished) if hasattr(finished, "cells") else show_run(finished)


@click.command()
@click.option("--budget", type=click.Choice(["quick", "full"]), default="quick", show_default=True)
@click.option("--seeds", type=click.IntRange(min=1), default=1, help="Seeds a cell. [default: 1]")
@set_option
@engine_options
@out_option
@with_result
def reproduce(budget: str, assignments: tuple[str, ...], **options: Any) -> Any:
    """Make the paper's Table II and Figs. 3 to 5, and answer what it leaves out."""
    from sim.studies.reproduce import reproduce

    return show_study(reproduce(budget, changes_from(assignments), **options))

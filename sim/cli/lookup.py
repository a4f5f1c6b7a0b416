"""Commands that answer a question without training."""

from pathlib import Path
from typing import Any

import click

from sim.cli.conventions import PATH, changes_from, set_option, with_result


@click.command()
@with_result
def methods() -> Any:
    """List the built-in and installed methods."""
    from flower_amc.errors import InputError
    from sim.catalog.methods import find_method, named_methods
    from sim.reports.console import print_table
    from sim.reports.table import Table

    rows = []
    for name in named_methods():
        try:
            method = find_method(name)
            summary, keys = (method.__doc__ or "").partition("\n")[0], method.option_keys()
        except InputError as error:
            summary, keys = str(error), []
        rows.append({"name": name, "summary": summary, "settings": [f"strategy.{k}" for k in keys]})
    cells = [[row["name"], row["summary"], " ".join(row["settings"])] for row in rows]
    note = "Also FILE.py:Class, and module:Class such as flwr.serverapp.strategy:FedAdam."
    print_table(Table("methods", "Methods", ["name", "what it does", "settings"], cells, note))
    return rows


@click.command()
@click.argument("source", default="quick", metavar="[PRESET|FILE.toml]")
@set_option
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@with_result
def settings(source: str, assignments: tuple[str, ...], markdown: bool) -> Any:
    """List every setting, with its meaning and its value in a preset or file."""
    from flower_amc.settings import load_settings
    from sim.reports.console import print_table
    from sim.reports.settings import settings_table

    chosen = load_settings(source, changes_from(assignments))
    table = settings_table(chosen)
    if markdown:
        print(table.markdown())
    else:
        print_table(table)
    return chosen.model_dump(mode="json", by_alias=True)


@click.command()
@click.argument("source", default="paper", metavar="[PRESET|FILE.toml]")
@set_option
@click.option(
    "--ratio", "ratios", multiple=True, metavar="COMP:COMM", help="[default: 1:10, 1:1 and 10:1]"
)
@click.option("--out", type=PATH, help="Also write the tables and Fig. 5 to this folder.")
@with_result
def latency(
    source: str, assignments: tuple[str, ...], ratios: tuple[str, ...], out: Path | None
) -> Any:
    """The paper's latency model, for 50 rounds at +10 dB unless --set says otherwise."""
    from flower_amc.settings.sources import build, read_source
    from sim.reports.console import print_table
    from sim.reports.latency import FIGURE_5, RATIOS, latency_of, parse_ratio
    from sim.reports.page import save

    chosen = build(read_source(source)[0], FIGURE_5, changes_from(assignments))
    result = latency_of(chosen, list(dict.fromkeys(map(parse_ratio, ratios))) or RATIOS)
    for table in result.tables():
        print_table(table)
    if out:
        save(out, result.tables(), [result.picture()])
    return vars(result)


@click.command()
@click.argument("file", type=PATH)
@set_option
@click.option("--picture", type=PATH, help="Where to draw. [default: FILE-constellations.png here]")
@with_result
def data(file: Path, assignments: tuple[str, ...], picture: Path | None) -> Any:
    """Say what a data file holds, and draw a constellation of each class."""
    from flower_amc.data.formats import open_catalog
    from flower_amc.settings.sources import build
    from sim.reports.data import data_picture, describe, print_description
    from sim.system.files import write_atomically

    chosen = build(changes_from(assignments), {"data.source": str(file.absolute())}).data
    catalog = open_catalog(file, chosen)
    description = describe(catalog, chosen)
    image = None if catalog.raw_shape else data_picture(catalog, chosen).rendered("png")
    print_description(description)
    if image is None:
        return description
    picture = picture or Path(f"{file.resolve().stem}-constellations.png")
    write_atomically(picture, image)
    print(f"Constellations: {picture}")
    return description | {"picture": picture}

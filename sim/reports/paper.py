"""The reproduction's own tables and figures, beside the paper's numbers."""

import itertools

import numpy as np

from flower_amc.settings import load_settings
from sim.reports.canvas import Picture, legend_below, line_style, panels, styled, unlike_styles
from sim.reports.figures import draw_curve
from sim.reports.latency import FIGURE_5, latency_of
from sim.reports.lines import label_axes
from sim.reports.spread import NOTES, with_interval
from sim.reports.summary import Group
from sim.reports.table import Number, Table, number
from sim.runs.folder import slug
from sim.studies.reproduce import (
    DATA_SNRS_DB,
    LINKS,
    PAPER_ACCURACY,
    QUESTIONS,
    READINGS,
    SCHEMES,
    unit_of_p,
)

_FIXED_LINK = "fixed −10 dB"
_ACCURACIES = "accuracy", "accuracy_over_link"

Cells = dict[tuple[str, float, str], Group]


def by_condition(groups: list[Group]) -> Cells:
    return {(g.labels["scheme"], g.labels["data.snr-db"], g.labels["case"]): g for g in groups}


def _accuracy(group: Group | None, key: str) -> Number:
    if group is None:
        return Number("failed", None)
    mean = with_interval(group.of_all_seeds(key))
    diverged = key == "accuracy" and any(group.values(lambda result: result["diverged"]))
    return Number(mean + " (diverged)" * diverged, mean.value, mean.half_width)


def _readings_in(cells: Cells) -> dict[str, str]:
    """The unit of P in each of those that the study has."""
    return {
        reading: unit_of_p(group.first.settings)
        for reading, link in itertools.product(READINGS, LINKS)
        for (*_, case), group in cells.items()
        if case == link + reading
    }


def _table_2(cells: Cells, reading: str, unit: str) -> Table:
    rows, records = [], []
    for (place, snr_db), scheme in itertools.product(enumerate(DATA_SNRS_DB), SCHEMES):
        members = [cells.get((scheme, snr_db, link + reading)) for link in LINKS]
        ceiling = next((group.mean(lambda r: r["ceiling"]) for group in members if group), None)
        measured = []
        for link, group, paper in zip(LINKS, members, PAPER_ACCURACY[scheme][place], strict=True):
            accuracy, over_link = (_accuracy(group, key) for key in _ACCURACIES)
            measured.append(f"{accuracy} / {over_link} ({paper})")
            records.append(
                {"data SNR dB": snr_db, "scheme": scheme, "link": link}
                | {"accuracy %": accuracy.value, "over link %": over_link.value}
                | {"paper %": paper, "ceiling %": ceiling}
                | {"accuracy % ±": accuracy.half_width, "over link % ±": over_link.half_width}
            )
        rows.append([snr_db, scheme, *measured, number(ceiling)])
    note = "Test accuracy in %: at the client / over the link (the paper's figure)."
    note += f" {NOTES['interval']}" * any(len(group.runs) > 1 for group in cells.values())
    name, columns = f"table2{'-mw' * bool(reading)}", ["data SNR dB", "scheme", *LINKS, "ceiling"]
    return Table(name, f"Table II, with P in {unit}", columns, rows, note, records)


def paper_tables(groups: list[Group]) -> list[Table]:
    cells = by_condition(groups)
    tables = [_table_2(cells, *reading) for reading in _readings_in(cells).items()]
    columns = ["variant", "scheme", "accuracy %", "over link %", "median uplink SNR dB"]
    asked = {case for *_, case in cells}  # a stored study may not have them all
    for question in QUESTIONS:
        rows = []
        for case, scheme in itertools.product(question.variants, question.schemes):
            group = cells.get((scheme, 10, case))
            figures = [_accuracy(group, key) for key in _ACCURACIES]
            snr_db = group.snr_db("uplink") if group else number(None)
            rows += [[case, scheme, *figures, snr_db]] * (case in asked)
        title = f"{question.title} (data SNR 10 dB)"
        tables += [Table(slug(question.title).lower(), title, columns, rows)] * bool(rows)
    return tables


@styled()
def _distributions(cells: Cells) -> Picture:
    shown = [
        ("smashed", ("SplitAMC(1,3)", 10, _FIXED_LINK), "SplitAMC's smashed data"),
        *(
            ("weights", ("FedeAMC", 10, _FIXED_LINK + reading), f"FedeAMC's weights, P in {unit}")
            for reading, unit in _readings_in(cells).items()
        ),
        ("weights", ("FedeAMC", 10, "ideal"), "FedeAMC's weights, ideal link"),
    ]
    figure, axes = panels(len(shown), 2, (3.4, 1.9), sharey=True)
    for panel, (quantity, condition, title) in zip(axes, shown, strict=True):
        snapshots = cells[condition].first.result["distributions"] if condition in cells else []
        for index, snapshot in enumerate(s for s in snapshots if quantity in s):
            label = f"step {snapshot['steps']:,}"
            panel.plot(
                snapshot[quantity][1:-1],
                np.arange(1, 100) / 100,
                label=label,
                markevery=20,
                **line_style(index),
            )
        panel.set_title(title)
        panel.locator_params("x", nbins=5)
        if panel.get_lines():
            panel.legend(loc="lower right")
    label_axes(figure, "value", "cumulative share")
    caption = f"Fig. 3: distributions of what each method sends on the {_FIXED_LINK} link."
    return Picture("fig3-distributions", caption, figure)


@styled()
def _curves(cells: Cells) -> Picture:
    shown = list(itertools.product((_readings_in(cells) or {"": "watts"}).items(), DATA_SNRS_DB))
    figure, axes = panels(len(shown), 3, (3.4, 2.4), sharex=True, sharey=True)
    for panel, ((reading, unit), snr_db) in zip(axes, shown, strict=True):
        for style, scheme in zip(unlike_styles(len(SCHEMES)), SCHEMES, strict=True):
            if group := cells.get((scheme, snr_db, _FIXED_LINK + reading)):
                draw_curve(panel, group, "steps", style, scheme)
        panel.set_title(f"data SNR {snr_db} dB, P in {unit}")
    label_axes(figure, "training batches", "validation accuracy (%)")
    legend_below(figure)
    return Picture("fig4-curves", f"Fig. 4: learning curves on the {_FIXED_LINK} link.", figure)


def paper_results(groups: list[Group]) -> tuple[list[Table], list[Picture]]:
    latency = latency_of(load_settings("paper", FIGURE_5))  # needs no training, so at full size
    cells = by_condition(groups)
    pictures = [_distributions(cells), _curves(cells), latency.picture()]
    return [*paper_tables(groups), *latency.tables()], pictures

"""The reproduction's own tables and figures, beside the paper's numbers."""

import itertools
from typing import Any

import numpy as np

from flower_amc.settings import load_settings
from sim.reports.canvas import Picture, legend_below, line_style, panels, styled
from sim.reports.figures import draw_curve
from sim.reports.latency import FIGURE_5, latency_of
from sim.reports.summary import Group
from sim.reports.table import Number, Table, number
from sim.runs.folder import slug
from sim.studies.reproduce import DATA_SNRS_DB, LINKS, PAPER_ACCURACY, QUESTIONS, SCHEMES

_FIXED_LINK = "fixed −10 dB"

Cells = dict[tuple[str, float, str], Group]


def by_condition(groups: list[Group]) -> Cells:
    return {(g.labels["scheme"], g.labels["data.snr-db"], g.labels["case"]): g for g in groups}


def _figures(group: Group | None) -> list[Any]:
    if group is None:
        return [Number("failed", None), number(None), number(None)]
    result = group.first.result
    text = number(result["accuracy"]) + " (diverged)" * result["diverged"]
    accuracy = Number(text, result["accuracy"])
    return [accuracy, number(result["accuracy_over_link"]), group.snr_db("uplink")]


def paper_tables(groups: list[Group]) -> list[Table]:
    cells, rows, records = by_condition(groups), [], []
    for (place, snr_db), scheme in itertools.product(enumerate(DATA_SNRS_DB), SCHEMES):
        members = [cells.get((scheme, snr_db, link)) for link in LINKS]
        measured = [
            "{} / {} ({})".format(*_figures(group)[:2], paper)
            for group, paper in zip(members, PAPER_ACCURACY[scheme][place], strict=True)
        ]
        ceiling = next((group.first.result["ceiling"] for group in members if group), None)
        rows.append([snr_db, scheme, *measured, number(ceiling)])
        for link, group, paper in zip(LINKS, members, PAPER_ACCURACY[scheme][place], strict=True):
            accuracy, over_link, _ = (figure.value for figure in _figures(group))
            records.append(
                {"data SNR dB": snr_db, "scheme": scheme, "link": link, "accuracy %": accuracy}
                | {"over link %": over_link, "paper %": paper, "ceiling %": ceiling}
            )
    note = "Test accuracy in %: at the client / over the link (the paper's figure)."
    tables = [
        Table(
            "table2", "Table II", ["data SNR dB", "scheme", *LINKS, "ceiling"], rows, note, records
        )
    ]
    columns = ["variant", "scheme", "accuracy %", "over link %", "median uplink SNR dB"]
    for question in QUESTIONS:
        pairs = itertools.product(question.variants, question.schemes)
        rows = [[case, scheme, *_figures(cells.get((scheme, 10, case)))] for case, scheme in pairs]
        title = f"{question.title} (data SNR 10 dB)"
        if any(case in question.variants for *_, case in cells):  # else the study did not ask it
            tables.append(Table(slug(question.title).lower(), title, columns, rows))
    return tables


@styled()
def _distributions(cells: Cells) -> Picture:
    shown = [
        ("smashed", ("SplitAMC(1,3)", 10, _FIXED_LINK), "SplitAMC's smashed data"),
        ("weights", ("FedeAMC", 10, "ideal"), "FedeAMC's weights, ideal link"),
        ("weights", ("FedeAMC", 10, _FIXED_LINK), "FedeAMC's weights, −10 dB link"),
    ]
    figure, axes = panels(3, 3, (3.4, 2.8), sharey=True)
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
        panel.set(title=title, xlabel="value")
        panel.locator_params("x", nbins=5)
        if panel.get_lines():
            panel.legend(loc="lower right")
    axes[0].set_ylabel("cumulative share")
    return Picture("fig3-distributions", "Fig. 3: distributions of what each method sends.", figure)


@styled()
def _curves(cells: Cells) -> Picture:
    figure, axes = panels(len(DATA_SNRS_DB), 3, (3.4, 2.8), sharey=True)
    for panel, snr_db in zip(axes, DATA_SNRS_DB, strict=True):
        for index, scheme in enumerate(SCHEMES):
            if group := cells.get((scheme, snr_db, _FIXED_LINK)):
                draw_curve(panel, group, "steps", index, scheme)
        panel.set(title=f"data SNR {snr_db} dB", xlabel="training batches")
    axes[0].set_ylabel("validation accuracy (%)")
    legend_below(figure)
    return Picture("fig4-curves", f"Fig. 4: learning curves on the {_FIXED_LINK} link.", figure)


def paper_results(groups: list[Group]) -> tuple[list[Table], list[Picture]]:
    latency = latency_of(load_settings("paper", FIGURE_5))  # needs no training, so at full size
    cells = by_condition(groups)
    pictures = [_distributions(cells), _curves(cells), latency.picture()]
    return [*paper_tables(groups), *latency.tables()], pictures

"""The reproduction's own tables and figures, beside the paper's numbers."""

import itertools
from typing import Any

import numpy as np

from flower_amc.settings import load_settings
from sim.reports.canvas import Picture, legend_below, line_style, panels, styled, unlike_styles
from sim.reports.figures import draw_curve
from sim.reports.groups import Group
from sim.reports.latency import FIGURE_5, latency_of
from sim.reports.lines import label_axes
from sim.reports.spread import NOTES, with_interval
from sim.reports.table import Number, Table, number
from sim.studies.folder import Study
from sim.studies.reproduce import (
    DATA_SNRS_DB,
    LINKS,
    PAPER_ACCURACY,
    QUESTIONS,
    READINGS,
    SCHEMES,
    unit_of_p,
)
from sim.system.files import slug

_FIXED_LINK = "fixed −10 dB"
_TABLE_2_FILES = dict(zip(READINGS, ("table2", "table2-mw"), strict=True))
_ACCURACIES = "accuracy", "accuracy_over_link"

Condition = tuple[str, float, str]  # a scheme, a data SNR and a case


def _condition(labels: dict[str, Any]) -> Condition:
    return labels["scheme"], labels["data.snr-db"], labels["case"]


class Reproduction:
    """What a study planned, which for a stored one may be other than today's, and what finished."""

    def __init__(self, study: Study, groups: list[Group]) -> None:
        self.planned = {_condition(cell.labels): cell.settings for cell in study.cells}
        self.groups = {_condition(group.labels): group for group in groups}
        self.seeds = len(study.cells) // len(self.planned)
        # The unit of P, by what ends the names of its links.
        self.units = {
            ending: unit_of_p(settings)
            for ending in READINGS
            for (*_, case), settings in self.planned.items()
            if case == _FIXED_LINK + ending
        }

    def accuracy(self, condition: Condition, key: str) -> Number:
        if not (group := self.groups.get(condition)):
            return Number("failed", None)
        text = str(mean := with_interval(group.of_all_seeds(key)))
        if key == "accuracy":
            text += " (diverged)" * any(group.values(lambda result: result["diverged"]))
            text += f" ({len(group.runs)} of {self.seeds} seeds)" * (len(group.runs) < self.seeds)
        return Number(text, mean.value, mean.half_width)


def _table_2(study: Reproduction, ending: str) -> Table:
    rows, records = [], []
    for (place, snr_db), scheme in itertools.product(enumerate(DATA_SNRS_DB), SCHEMES):
        members = [study.groups.get((scheme, snr_db, link + ending)) for link in LINKS]
        ceiling = next((group.mean(lambda r: r["ceiling"]) for group in members if group), None)
        measured = []
        for link, paper in zip(LINKS, PAPER_ACCURACY[scheme][place], strict=True):
            condition = scheme, snr_db, link + ending
            accuracy, over_link = (study.accuracy(condition, key) for key in _ACCURACIES)
            measured.append(f"{accuracy} / {over_link} ({paper})")
            records.append(
                {"data SNR dB": snr_db, "scheme": scheme, "link": link}
                | {"accuracy %": accuracy.value, "over link %": over_link.value}
                | {"paper %": paper, "ceiling %": ceiling}
                | {"accuracy % ±": accuracy.half_width, "over link % ±": over_link.half_width}
            )
        rows.append([snr_db, scheme, *measured, number(ceiling)])
    note = "Test accuracy in %: at the client / over the link (the paper's figure)."
    note += f" {NOTES['interval']}" * (study.seeds > 1)
    columns, title = ["data SNR dB", "scheme", *LINKS, "ceiling"], "Table II, with P in "
    return Table(_TABLE_2_FILES[ending], title + study.units[ending], columns, rows, note, records)


def _further_table(study: Reproduction, title: str, conditions: list[Condition]) -> Table:
    rows = []
    for condition in conditions:
        (scheme, _, case), group = condition, study.groups.get(condition)
        figures = [study.accuracy(condition, key) for key in _ACCURACIES]
        rows.append([case, scheme, *figures, group.snr_db("uplink") if group else number(None)])
    columns = ["variant", "scheme", "accuracy %", "over link %", "median uplink SNR dB"]
    return Table(slug(title).lower(), f"{title} (data SNR 10 dB)", columns, rows)


def paper_tables(study: Reproduction) -> list[Table]:
    further: dict[str, list[Condition]] = {}
    titles = {case: question.title for question in QUESTIONS for case in question.variants}
    of_table_2 = {link + ending for link in LINKS for ending in READINGS}
    for condition in study.planned:
        if (case := condition[2]) not in of_table_2:
            further.setdefault(titles.get(case, "Other variants"), []).append(condition)
    tables = [_table_2(study, ending) for ending in study.units]
    return tables + [_further_table(study, *each) for each in further.items()]


@styled()
def _distributions(study: Reproduction) -> Picture:
    shown = [
        ("smashed", ("SplitAMC(1,3)", 10, _FIXED_LINK), "SplitAMC's smashed data"),
        *(
            ("weights", ("FedeAMC", 10, _FIXED_LINK + ending), f"FedeAMC's weights, P in {unit}")
            for ending, unit in study.units.items()
        ),
        ("weights", ("FedeAMC", 10, "ideal"), "FedeAMC's weights, ideal link"),
    ]
    figure, axes = panels(len(shown), 2, (3.4, 1.9), sharey=True)
    for panel, (quantity, condition, title) in zip(axes, shown, strict=True):
        group = study.groups.get(condition)
        snapshots = group.first.result["distributions"] if group else []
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
def _curves(study: Reproduction) -> Picture:
    shown = list(itertools.product(study.units.items(), DATA_SNRS_DB))
    figure, axes = panels(len(shown), 3, (3.4, 2.4), sharex=True, sharey=True)
    for panel, ((ending, unit), snr_db) in zip(axes, shown, strict=True):
        for style, scheme in zip(unlike_styles(len(SCHEMES)), SCHEMES, strict=True):
            if group := study.groups.get((scheme, snr_db, _FIXED_LINK + ending)):
                draw_curve(panel, group, "steps", style, scheme)
        panel.set_title(f"data SNR {snr_db} dB, P in {unit}")
    label_axes(figure, "training batches", "validation accuracy (%)")
    legend_below(figure)
    return Picture("fig4-curves", f"Fig. 4: learning curves on the {_FIXED_LINK} link.", figure)


def paper_results(study: Reproduction) -> tuple[list[Table], list[Picture]]:
    latency = latency_of(load_settings("paper", FIGURE_5))  # needs no training, so at full size
    pictures = [_distributions(study), _curves(study), latency.picture()]
    return [*paper_tables(study), *latency.tables()], pictures

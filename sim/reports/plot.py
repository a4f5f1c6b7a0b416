"""Any two columns of some folders, as a figure for a paper."""

import math
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from flower_amc.errors import InputError
from sim.reports import columns
from sim.reports.canvas import (
    Picture,
    legend_below,
    line_style,
    log_scale_if_wide,
    styled,
    unlike_styles,
)
from sim.reports.groups import Group
from sim.reports.lines import (
    LINES_A_PANEL,
    MOST_LINES,
    MOST_PANELS,
    Line,
    arranged,
    curve_of,
    draw_band,
    label_axes,
    panels_for,
)
from sim.reports.spread import Spread, ends_of
from sim.reports.writing import check_choices, form_of, write_file

_FORMS = ("pdf", "png", "svg", "eps")
_WIDTH_OF_A_CATEGORY = 0.5


def _are_curves(groups: list[Group], x: str, y: str) -> bool:
    rows = [row for group in groups for run in group.runs.values() for row in run.history]
    if any(x in group.labels for group in groups):
        return False
    return all(any(columns.in_history(row, key) is not None for row in rows) for key in (x, y))


def _limits(y: str) -> tuple[float, float]:
    return (0, 100) if "accuracy" in y else (-math.inf, math.inf)


def _draw_results(axes: Any, line: Line, places: dict[int, float], y: str, spread: Spread) -> None:
    points = sorted(
        (places[id(group)], *ends_of(samples, spread))
        for group in line.groups
        if (samples := columns.samples_of(group, y)) and id(group) in places
    )
    xs, means, *ends = np.array(points).reshape(-1, 4).T
    style = line_style(line.style)
    axes.plot(xs, means, gid=line.name or " ", **style)
    axes.vlines(xs, *np.clip(ends, *_limits(y)), color=style["color"], linewidth=0.8)


def _draw_panel(
    axes: Any, lines: list[Line], groups: list[Group], x: str, y: str, spread: Spread
) -> None:
    values = {id(group): columns.value_of(group, x) for group in groups}
    if columns.is_result(groups, x):
        values = {id(g): np.mean(xs) for g in groups if (xs := columns.samples_of(g, x))}
    if all(isinstance(value, Real) and not isinstance(value, bool) for value in values.values()):
        for line in lines:
            _draw_results(axes, line, values, y, spread)
        return log_scale_if_wide(axes)
    names = list(dict.fromkeys(map(str, values.values())))
    for at, line in enumerate(lines):
        shift = _WIDTH_OF_A_CATEGORY * ((at + 0.5) / len(lines) - 0.5)
        _draw_results(
            axes, line, {k: names.index(str(v)) + shift for k, v in values.items()}, y, spread
        )
        axes.get_lines()[-1].set_linestyle("")
    slanted = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 24 else {}
    axes.set_xticks(range(len(names)), names, **slanted)
    return axes.set_xlim(-0.5, len(names) - 0.5)


@styled()
def plot(
    folders: columns.Folders,
    x: str,
    y: str = "accuracy",
    *,
    by: str | Sequence[str] = (),
    panels: str | None = None,
    width: int = 1,
    spread: Spread = "interval",
    final: bool = False,
    xlabel: str | None = None,
    ylabel: str | None = None,
    out: str | Path | None = None,
) -> Figure:
    """Learning curves if the history has both columns, unless `final`; or else final results."""
    check_choices(width, spread)
    form, groups = out and form_of(out, _FORMS), columns.gathered(folders)
    x, y = columns.known(groups, x), columns.known(groups, y)
    keys = [columns.known(groups, key) for key in ([by] if isinstance(by, str) else by)]
    panel = panels and columns.known(groups, panels)
    columns.require_labels(groups, [*keys, *filter(None, [panel])])
    are_curves = not final and _are_curves(groups, x, y)
    if not are_curves:
        is_setting = any(columns.value_of(group, x) is not None for group in groups)
        for key in (y, *[x] * (columns.is_result(groups, x) or not is_setting)):
            if not any(columns.samples_of(group, key) for group in groups):
                raise InputError(
                    f"No run has a final number for '{key}'. For curves, try --x steps."
                )
    along = None if are_curves or columns.is_result(groups, x) else x
    arrangement = arranged(groups, along, keys, panel)
    names = dict.fromkeys(line.name for lines in arrangement.values() for line in lines)
    if len(names) > MOST_LINES or len(arrangement) > MOST_PANELS:
        raise InputError(
            f"That is {len(names)} kinds of line in {len(arrangement)} panels. A figure holds "
            f"{MOST_LINES} and {MOST_PANELS}: put a varied key on --x, or use `table`."
        )
    if not are_curves and len(names) <= LINES_A_PANEL:  # a point has no dash to tell it by
        styles = dict(zip(names, unlike_styles(len(names)), strict=True))
        for lines in arrangement.values():
            lines[:] = [line._replace(style=styles[line.name]) for line in lines]
    figure, drawn = panels_for(arrangement, width)
    for axes, lines in drawn:
        if not are_curves:
            _draw_panel(axes, lines, groups, x, y, spread)
            continue
        for name, style, (group,) in lines:
            draw_band(axes, *curve_of(group, x, y), style, name, spread, _limits(y))
    if are_curves and x not in ("steps", "round"):
        log_scale_if_wide(*figure.axes)
    part = "validation" if are_curves else "test"
    label_axes(figure, xlabel or columns.title_of(x, part), ylabel or columns.title_of(y, part))
    if len(names) > 1:
        legend_below(figure)
    if out and form:
        write_file(out, Picture("", "", figure).rendered(form))
    return figure

"""Which groups make a line and which lines share a panel, and a line with its interval."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sim.reports.canvas import COLOURS, COLUMN_INCHES, line_style, line_styles, panels
from sim.reports.columns import in_history, telling_apart, value_of
from sim.reports.groups import Group, name_of
from sim.reports.spread import Spread, ends_of

MOST_LINES = 24
MOST_PANELS = 12
LINES_A_PANEL = len(COLOURS)


class Line(NamedTuple):
    name: str
    style: int  # for `line_style`
    groups: list[Group]


def arranged(
    groups: list[Group], x: str | None = None, by: Sequence[str] = (), panel: str | None = None
) -> dict[str, list[Line]]:
    """By their panel's title. Only groups that differ in `x` alone share a line."""

    def name(group: Group, keys: Sequence[str]) -> str:
        return name_of({key: value_of(group, key) for key in keys})

    of_panels = [panel] if panel else []
    of_lines = telling_apart(groups, by, [*of_panels, *filter(None, [x])])
    while len({name(g, of_lines) for g in groups}) > LINES_A_PANEL and of_lines[max(1, len(by)) :]:
        of_panels.append(of_lines.pop())
    names = list(dict.fromkeys(name(group, of_lines) for group in groups))
    styles = dict(zip(names, line_styles(names), strict=True))
    found: dict[str, dict[str, Line]] = {}
    for group in groups:
        own = name(group, of_lines)
        line = found.setdefault(name(group, of_panels), {}).setdefault(
            own, Line(own, styles[own], [])
        )
        line.groups.append(group)
    return {
        title + " " * start: list(lines.values())[start : start + LINES_A_PANEL]  # each title once
        for title, lines in found.items()
        for start in range(0, len(lines), LINES_A_PANEL)
    }


def panels_for(
    arrangement: dict[str, list[Line]], width: int = 2
) -> tuple[Figure, list[tuple[Any, list[Line]]]]:
    """A figure of `width` columns of a page, with the first MOST_PANELS."""
    count = min(len(arrangement), MOST_PANELS)
    columns = min(count, 2 if width == 1 or count == 4 else 3)
    inches = COLUMN_INCHES[width] / columns
    figure, axes = panels(count, columns, (inches, min(3.0, 0.75 + 0.45 * inches)), sharey=True)
    for each, title in zip(axes, arrangement, strict=False):
        each.set_title(textwrap.fill(title.strip(), int(14 * inches)))
        each.grid(alpha=0.25)
    return figure, list(zip(axes, arrangement.values(), strict=False))


def label_axes(figure: Figure, x: str, y: str) -> None:
    if len(figure.axes) == 1:
        figure.axes[0].set(xlabel=x, ylabel=y)
        return
    columns = figure.axes[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes in figure.axes[-columns:]:
        axes.set_xlabel(x)
    for axes in figure.axes[::columns]:
        axes.set_ylabel(textwrap.fill(y, 24))


def draw_band(
    axes: Any,
    xs: Sequence[float],
    samples: Sequence[Sequence[float]],
    index: int,
    name: str,
    spread: Spread = "interval",
    limits: tuple[float, float] = (0, 100),
) -> None:
    """A mean line, with its spread where there are several seeds."""
    means, lows, highs = (
        np.array([ends_of(each, spread) for each in samples], float).reshape(-1, 3).T
    )
    style = line_style(index)
    axes.plot(xs, means, gid=name or " ", markevery=max(1, len(xs) // 10), **style)
    if np.isfinite(lows).any():
        ends = lows.clip(*limits), highs.clip(*limits)
        axes.fill_between(xs, *ends, color=style["color"], alpha=0.15, linewidth=0)
    axes.grid(alpha=0.25)


def curve_of(group: Group, x: str, y: str) -> tuple[list[float], list[list[float]]]:
    """The mean of a column of the history at each score, and each seed's value of another."""
    by_place: dict[float, list[tuple[Any, Any]]] = {}
    ends = {}  # each seed's last place, and its value there
    for seed, run in group.runs.items():
        for number, row in enumerate(run.history):
            # Under a budget, seeds are scored at like times, not in like rounds.
            place = number if run.settings.budget_s else row["round"]
            if None not in (point := (in_history(row, x), in_history(row, y))):
                by_place.setdefault(place, []).append(point)
                ends[seed] = place, point[1]
    for end, last in ends.values():  # a diverged seed stays at its last value
        for place, points in by_place.items():
            points += [(points[0][0], last)] * (place > end)
    last_places = {end for end, _ in ends.values()}
    whole = [
        points
        for place, points in sorted(by_place.items())
        if len(points) == len(ends) or place not in last_places
    ]
    return [float(np.mean([x for x, _ in p])) for p in whole], [[y for _, y in p] for p in whole]

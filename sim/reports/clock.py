"""Figures of simulated time: who did what, and which method is first to the target."""

import statistics
from typing import Any

from matplotlib.patches import Patch, Rectangle

from flower_amc.clock.timeline import SERVER
from sim.reports.canvas import (
    COLOURS,
    Picture,
    legend_below,
    log_scale_if_wide,
    panels,
    styled,
)
from sim.reports.columns import title_of
from sim.reports.figures import draw_curve
from sim.reports.groups import Group
from sim.reports.lines import arranged, label_axes, panels_for
from sim.reports.table import number

_MOST_TIMELINES = 6
_MOST_MAP_CELLS = 200
_ACTIVITIES = {
    "waits": "#DDDDDD",
    "receives": COLOURS[5],
    "computes": COLOURS[4],
    "sends": COLOURS[0],
}


@styled()
def time_to_target(groups: list[Group]) -> Picture | None:
    if not (targets := {group.first.settings.target_accuracy for group in groups} - {None}):
        return None
    figure, drawn = panels_for(arranged(groups))
    for axes, lines in drawn:
        for name, style, (group,) in lines:
            draw_curve(axes, group, "clock_s", style, name)
        for target in targets:
            axes.axhline(target, color="grey", linewidth=0.8, linestyle=":")
    log_scale_if_wide(*figure.axes)
    label_axes(figure, "simulated time (s)", "validation accuracy (%)")
    legend_below(figure)
    return Picture("time-to-target", "Accuracy against the clock. The target is dotted.", figure)


def _draw_timeline(axes: Any, timeline: dict[str, Any]) -> None:
    parties = sorted({span[0] for span in timeline["spans"]})
    for what, colour in _ACTIVITIES.items():
        for row, party in enumerate(parties):
            bars = [(a, b - a) for *who, a, b in timeline["spans"] if who == [party, what]]
            axes.broken_barh(bars, (row - 0.38, 0.76), color=colour, linewidth=0)
    for end_s in timeline["round_ends_s"]:
        axes.axvline(end_s, color="black", linewidth=0.6, linestyle=":")
    names = ["server" if party == SERVER else f"client {party}" for party in parties]
    axes.set_yticks(range(len(parties)), names, size=7)
    axes.set(xlim=(0, 1.01 * timeline["round_ends_s"][-1]), ylim=(len(parties) - 0.4, -0.6))


@styled()
def timelines(groups: list[Group]) -> Picture | None:
    drawn = [group for group in groups if group.first.result["timeline"]["spans"]]
    # Of a large sweep, each method once.
    firsts = {group.labels["method"]: group for group in drawn[::-1]}.values()
    drawn = drawn if len(drawn) <= _MOST_TIMELINES else list(firsts)[::-1][:_MOST_TIMELINES]
    if not drawn:
        return None
    rows = max(len({span[0] for span in g.first.result["timeline"]["spans"]}) for g in drawn)
    figure, axes = panels(len(drawn), 1, (8.0, 1.0 + 0.13 * rows + 0.6 / len(drawn)))
    for panel, group in zip(axes, drawn, strict=True):
        _draw_timeline(panel, group.first.result["timeline"])
        panel.set_title(group.name, loc="left")
    axes[-1].set_xlabel("simulated time (s)")
    keys = [Patch(color=colour, label=what) for what, colour in _ACTIVITIES.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    caption = "The first rounds, of the first clients to take part. Dots mark the end of a round."
    return Picture("timeline", caption, figure)


@styled()
def first_to_target(groups: list[Group]) -> Picture | None:
    """Of a sweep over methods and two more keys."""
    values = {
        key: list(dict.fromkeys(group.labels[key] for group in groups)) for key in groups[0].labels
    }
    methods, axes_keys = values.pop("method"), [key for key in values if len(values[key]) > 1]
    if len(axes_keys) != 2 or not 1 < len(methods) <= len(COLOURS):
        return None
    across, up = (values[key] for key in axes_keys)
    races: dict[tuple[int, int], list[tuple[float, int]]] = {}
    for group in groups:
        if times := group.of_all_seeds("clock_s_to_target"):
            x, y = (values[key].index(group.labels[key]) for key in axes_keys)
            entry = statistics.fmean(times), methods.index(group.labels["method"])
            races.setdefault((x, y), []).append(entry)
    if not races or len(across) * len(up) > _MOST_MAP_CELLS:
        return None
    figure, (axes,) = panels(1, 1, (1.0 + 1.6 * len(across), 0.8 + 0.75 * len(up)))
    for (x, y), race in races.items():
        (best_s, best), *others = sorted(race)
        axes.add_patch(Rectangle((x - 0.49, y - 0.48), 0.98, 0.96, color=COLOURS[best], alpha=0.3))
        axes.text(
            x,
            y + 0.14,
            f"{methods[best]}, {number(best_s, '.3g')} s",
            ha="center",
            va="center",
            weight="bold",
        )
        for seconds, second in others[:1]:
            line = f"then {methods[second]}, {number(seconds, '.3g')} s"
            axes.text(x, y - 0.18, line, ha="center", va="center", size=7)
    axes.set_xticks(range(len(across)), map(str, across))
    axes.set_yticks(range(len(up)), map(str, up))
    axes.set(xlim=(-0.5, len(across) - 0.5), ylim=(-0.5, len(up) - 0.5))
    axes.set(xlabel=title_of(axes_keys[0]), ylabel=title_of(axes_keys[1]))
    caption = "First to the target by mean simulated time, of those whose every seed got there."
    return Picture("first-to-target", caption, figure)


def pictures_in_time(groups: list[Group]) -> list[Picture]:
    if not (timed := [group for group in groups if group.first.result["timeline"]]):
        return []
    race = first_to_target(timed)
    drawn = race or time_to_target(timed), timelines(timed)
    return [picture for picture in drawn if picture]

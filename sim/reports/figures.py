"""The figures of a run, a comparison or a sweep."""

from typing import Any

import numpy as np
import safetensors.numpy
from matplotlib.ticker import MaxNLocator

from flower_amc import plugins
from flower_amc.data import render
from flower_amc.link import Transmission, send
from flower_amc.link.standard import needs_sionna
from flower_amc.settings import HOPS, Hop
from sim.reports.canvas import (
    COLOURS,
    Picture,
    legend_below,
    line_style,
    log_scale,
    log_scale_if_wide,
    panels,
    show_constellation,
    styled,
)
from sim.reports.columns import title_of
from sim.reports.groups import Group
from sim.reports.lines import (
    MOST_LINES,
    MOST_PANELS,
    arranged,
    curve_of,
    draw_band,
    label_axes,
    panels_for,
)
from sim.reports.wording import describe_hop, sends_analog
from sim.runs import formats


def draw_curve(
    axes: Any, group: Group, column: str, index: int, name: str, over_link: bool = False
) -> None:
    xs, scores = curve_of(group, column, "accuracy_over_link") if over_link else ([], [])
    draw_band(axes, *((xs, scores) if xs else curve_of(group, column, "accuracy")), index, name)


def _used_hops(groups: list[Group]) -> list[Hop]:
    runs = [group.first for group in groups]
    return [r.settings.hops[hop] for r in runs for hop in HOPS if r.result["link"][hop]["values"]]


@styled()
def learning_curves(groups: list[Group]) -> Picture:
    """Against each cost; or, where that would pile lines up, against batches in several panels."""
    # A model that learned on coded activations is of little use without the codec.
    runs = [group.first for group in groups]
    coded = any(run.settings.uplink.codec != "none" and run.result["crossings"] for run in runs)
    label = title_of("accuracy_over_link" if coded else "accuracy", "validation")
    costs = ["steps", "round", "values", "bits", "airtime_s", "clock_s", "energy_j"]
    if len(arrangement := arranged(groups)) > 1:
        figure, drawn = panels_for(arrangement)
        costs = costs[:1] * len(drawn)
    else:
        figure, axes = panels(len(costs), 4, (2.0, 1.9), sharey=True)
        drawn = [(panel, lines) for panel in axes for lines in arrangement.values()]
    label_axes(figure, "", label)
    for (panel, lines), column in zip(drawn, costs, strict=True):
        for name, style, (group,) in lines:
            draw_curve(panel, group, column, style, name, coded)
        if column != "steps":
            log_scale_if_wide(panel)
        is_beside = column == "bits" and any(map(sends_analog, _used_hops(groups)))
        panel.set_xlabel("bits, beside analog values" if is_beside else title_of(column))
    legend_below(figure)
    how = (
        "over the link where inference crosses it"
        if coded
        else "with the whole model at the client"
    )
    return Picture("curves", f"Learning curves, {how}.", figure)


@styled()
def logged_curves(groups: list[Group]) -> list[Picture]:
    pictures = []
    keys = list(dict.fromkeys(key for group in groups for key in group.first.result["logged"]))
    for at, key in enumerate(keys[:MOST_PANELS]):
        arrangement = arranged([group for group in groups if key in group.first.result["logged"]])
        figure, drawn = panels_for(arrangement, min(2, len(arrangement)))
        for panel, lines in drawn:
            for name, style, (group,) in lines:
                draw_band(
                    panel, *curve_of(group, "steps", key), style, name, limits=(-np.inf, np.inf)
                )
        label_axes(figure, title_of("steps"), title_of(key))
        legend_below(figure)
        pictures.append(Picture(f"logged-{at + 1}", f"What was logged as {key}.", figure))
    return pictures


@styled()
def against_axis(groups: list[Group]) -> Picture | None:
    """Final figures against the numeric key that a sweep varies most."""
    numeric = {
        key: {group.labels[key] for group in groups}
        for key in groups[0].labels
        if all(isinstance(group.labels[key], int | float) for group in groups)
    }
    key = max(numeric, key=lambda name: len(numeric[name]), default=None)
    if key is None or len(numeric[key]) < 2:
        return None
    rows = list(arranged(groups, key).items())[:MOST_PANELS]
    figure, axes = panels(3 * len(rows), 3, (3.6, 3.0), sharey="col")
    for at, (title, lines) in enumerate(rows):
        scores, *costs = axes[3 * at : 3 * at + 3]
        scores.set_title(title.strip().replace(", ", "\n"))
        for name, style, members in lines:
            members = sorted(members, key=lambda group: group.labels[key])
            xs = [group.labels[key] for group in members]
            draw_band(scores, xs, [g.values(lambda r: r["accuracy"]) for g in members], style, name)
            for panel, cost in zip(costs, ("values", "seconds"), strict=True):
                ys = [group.total(cost) or 0 for group in members]
                panel.plot(xs, ys, **line_style(style))
    for column, label in enumerate(("test accuracy (%)", "values sent", "airtime (s)")):
        drawn = [line.get_ydata() for panel in axes[column::3] for line in panel.get_lines()]
        for panel in axes[column::3]:
            panel.set(xlabel=title_of(key), ylabel=label)
            if min(numeric[key]) > 0 and max(numeric[key]) > 20 * min(numeric[key]):
                log_scale(panel.xaxis)
            if column and 0 < 30 * min(map(min, drawn)) < max(map(max, drawn)):
                log_scale(panel.yaxis)
    legend_below(figure)
    return Picture("sweep", f"Accuracy and traffic against {key}.", figure)


@styled()
def against_bits(groups: list[Group]) -> Picture | None:
    """Where all traffic is bits: over the link if a method infers so, since its codec counts."""
    groups = [group for group in groups if group.total("bits")][:MOST_LINES]
    if len({group.total("bits") for group in groups}) < 2:
        return None
    if any(map(sends_analog, _used_hops(groups))):
        return None
    figure, (axes,) = panels(1, 1, (6.5, 3.4))
    for index, group in enumerate(groups):
        over_link = group.values(lambda r: r["accuracy_over_link"])
        scores, style = over_link or group.values(lambda r: r["accuracy"]), line_style(index)
        bits, fill = group.total("bits"), ("full", "none", "left")[index // len(COLOURS)]
        style |= {"linestyle": "", "fillstyle": fill, "markersize": 5, "gid": group.name}
        axes.plot([bits], [np.mean(scores)], **style)
        axes.vlines(bits, min(scores), max(scores), color=style["color"], linewidth=1)
    crosses = any(group.first.result["crossings"] for group in groups)
    axes.set_xlabel("bits sent in training, on all hops")
    axes.set_ylabel("test accuracy (%)" + " over the link" * crosses)
    axes.grid(alpha=0.25)
    log_scale(axes.xaxis)
    legend_below(figure)
    caption = (
        "Accuracy against bits, over the link where inference crosses it. Bars span the seeds."
    )
    return Picture("bits", caption, figure)


@styled()
def confusion_matrices(groups: list[Group]) -> Picture:
    side = min(9.0, 2.0 + 0.25 * len(groups[0].first.result["classes"]))
    figure, axes = panels(min(len(groups), MOST_PANELS), max(1, int(8.5 // side)), (side, side))
    for panel, group in zip(axes, groups, strict=False):
        classes = group.first.result["classes"]
        counts = np.sum([run.result["confusion"] for run in group.runs.values()], axis=0)
        shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
        panel.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        for (row, column), share in np.ndenumerate(shares) if len(classes) <= 12 else ():
            colour = "white" if share > 55 else "black"
            panel.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, size=7)
        panel.set_xticks(range(len(classes)), classes, rotation=45, ha="right")
        panel.set_yticks(range(len(classes)), classes)
        panel.set(title=group.name.replace(", ", "\n", 1), xlabel="guess", ylabel="truth")
    return Picture("confusion", "Confusion on the test frames, in % of each true class.", figure)


@styled()
def accuracy_by_snr(groups: list[Group]) -> Picture | None:
    groups = [group for group in groups if len(group.first.result["accuracy_by_snr"]) > 1]
    if not groups:
        return None
    figure, drawn = panels_for(arranged(groups))
    for axes, lines in drawn:
        for name, style, (group,) in lines:
            by_level: dict[float, list[float]] = {}
            for point in (p for run in group.runs.values() for p in run.result["accuracy_by_snr"]):
                by_level.setdefault(point["snr_db"], []).append(point["accuracy"])
            levels = sorted(by_level)
            draw_band(axes, levels, [by_level[level] for level in levels], style, name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    label_axes(figure, "SNR of the frame (dB)", "test accuracy (%)")
    legend_below(figure)
    return Picture("accuracy-by-snr", "Accuracy by the SNR of the test frames.", figure)


@styled()
def constellations(group: Group) -> Picture | None:
    run = group.first
    samples = safetensors.numpy.load_file(run.path / formats.SAMPLES)
    labels = sorted(map(int, samples))[:MOST_PANELS]
    if not labels:
        return None
    images = render(np.stack([samples[str(label)] for label in labels]).view(np.complex64), "image")
    hop = run.settings.uplink
    ours = not any(map(plugins.is_reference, (hop.kind, hop.codec)))  # a report runs no plug-in
    ours &= not needs_sionna(hop)  # nor does it need an extra
    figure, axes = panels((1 + ours) * len(labels), len(labels), (1.5, 1.6))
    for at, label in enumerate(labels):
        show_constellation(axes[at], images[at], run.result["classes"][label])
    if not ours:
        return Picture("constellations", "A frame of each class.", figure)
    sent = Transmission(run.settings, "uplink", 0, batch=True, own_key="scoring/uplink/0")
    received = send({"images": images}, sent)[0]["images"]
    for panel, image in zip(axes[len(labels) :], received, strict=True):
        show_constellation(panel, image)
    axes[0].set_ylabel("before")
    axes[len(labels)].set_ylabel("after")
    uplink = describe_hop(run.settings.uplink)
    caption = f"A frame of each class, and its image after the uplink ({uplink})."
    return Picture("constellations", caption, figure)


def pictures_of(groups: list[Group]) -> list[Picture]:
    if not groups:
        return []
    drawn = [against_axis(groups), against_bits(groups), learning_curves(groups)]
    drawn += [*logged_curves(groups), confusion_matrices(groups)]
    return [p for p in (*drawn, accuracy_by_snr(groups), constellations(groups[0])) if p]

"""How clients differ: in their scores, and in what they hold."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from sim.reports.canvas import Picture, legend_below, line_style, panels, styled
from sim.reports.groups import Group
from sim.reports.lines import arranged, label_axes, panels_for
from sim.runs.clients import CLASS_COLUMN, client_columns
from sim.runs.folder import Run

_MOST_HOLDERS = 60
_MOST_PARTITIONS = 4


@styled()
def client_scores(groups: list[Group]) -> Picture:
    figure, drawn = panels_for(arranged(groups))
    for axes, lines in drawn:
        for name, style, (group,) in lines:
            scores = np.concatenate(
                [client_columns(run)["accuracy"] for run in group.runs.values()]
            )
            scores = np.sort(scores[np.isfinite(scores)])
            steps = np.linspace(0, 100, len(scores) + 1), [*scores, *scores[-1:]]
            axes.step(*steps, where="post", gid=name, markevery=0.2, **line_style(style))
    label_axes(figure, "clients, worst to best (%)", "accuracy on its own frames (%)")
    legend_below(figure)
    return Picture("clients", "Each client's test accuracy, over all seeds.", figure)


@styled()
def holdings(groups: list[Group]) -> Picture | None:
    partitions: dict[Any, Run] = {}
    for run in (group.first for group in groups if group.first.result["label_skew"] is not None):
        data = run.settings.data
        partitions.setdefault((run.settings.clients, data.partition, data.alpha), run)
    runs = list(partitions.values())
    if not (runs := runs[:: max(1, -(-len(runs) // _MOST_PARTITIONS))]):
        return None
    figure, axes = panels(len(runs), 1, (8.0, 2.0 + 0.03 * len(runs[0].result["classes"])))
    for panel, run in zip(axes, runs, strict=True):
        columns, classes = client_columns(run), run.result["classes"]
        counts = np.array([columns[CLASS_COLUMN + name][:_MOST_HOLDERS] for name in classes])
        image = panel.imshow(counts, aspect="auto", cmap="Blues", vmin=0, interpolation="nearest")
        figure.colorbar(image, ax=panel, label="frames", pad=0.01)
        panel.set_yticks(range(len(classes)), classes)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        kind = run.settings.data.partition.rpartition(":")[2]
        panel.set_title(f"{run.settings.clients:,} clients, {kind}", loc="left")
    axes[-1].set_xlabel("client")
    caption = (
        f"Who holds what: the training frames of the first seed, up to {_MOST_HOLDERS} clients."
    )
    return Picture("holdings", caption, figure)


def pictures_of_clients(groups: list[Group]) -> list[Picture]:
    groups = [group for group in groups if group.of_all_seeds("accuracy_worst_client")]
    drawn = (client_scores(groups), holdings(groups)) if groups else ()
    return [picture for picture in drawn if picture]

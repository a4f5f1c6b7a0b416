"""The table and pictures of privacy measurements."""

from typing import Any

import numpy as np

from sim.reports.canvas import (
    Picture,
    legend_below,
    line_style,
    panels,
    show_constellation,
    styled,
    unlike_styles,
)
from sim.reports.groups import name_of
from sim.reports.table import Table, number
from sim.trained.privacy import Leak

NOTE = (
    "Distance correlation is with the frame's constellation image, within each class. Errors are "
    "mean squared errors on held-out frames, of the model's input and of that image; one at the "
    "class mean's shows no leak beyond the label. Labels are revealed to the server, except by "
    "u-split. These are attacks, not a guarantee: a stronger one may learn more."
)
_MEASURES = {
    "accuracy_over_link": "over link %",
    "distance_correlation": "distance correlation",
    "error_with_lower": "error, has lower",
    "error_without_lower": "error, lacks lower",
    "error_class_mean": "error, class mean",
    "image_error_with_lower": "image error, has lower",
    "image_error_class_mean": "image error, class mean",
}
_ROWS = {
    "frame": "frame",
    "class_mean": "class mean",
    "with_lower": "has lower",
    "without_lower": "lacks lower",
}
_MOST_COLUMNS = 8


def _conditions(row: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in row.items() if k not in (*_MEASURES, "image_error_without_lower")}


def privacy_table(leaks: list[Leak]) -> Table:
    same = all(leak.row["image_error_class_mean"] == leak.row["error_class_mean"] for leak in leaks)
    measures = {k: v for k, v in _MEASURES.items() if not (same and k.startswith("image"))}
    rows = [
        [*_conditions(leak.row).values(), *(number(leak.row.get(key), ".3g") for key in measures)]
        for leak in leaks
    ]
    columns = [*_conditions(leaks[0].row), *measures.values()]
    return Table("privacy", "What the server learns of the frames", columns, rows, NOTE)


def _about(leak: Leak, with_snr: bool) -> str:
    told = {k: v for k, v in _conditions(leak.row).items() if k not in ("seed", "cut")}
    return name_of({k: v for k, v in told.items() if with_snr or not k.endswith("snr-db")})


def _points(line: list[Leak]) -> np.ndarray:
    """For each SNR, the accuracy and the three leaks, as means over seeds."""
    by_snr: dict[str, list[list[float]]] = {}
    for leak in line:
        row, errors = leak.row, ("image_error_with_lower", "image_error_without_lower")
        rebuilt = (max(0, 1 - row[key] / row["image_error_class_mean"]) for key in errors)
        point = [row["accuracy_over_link"], row["distance_correlation"], *rebuilt]
        by_snr.setdefault(_about(leak, with_snr=True), []).append(point)
    return np.array([np.array(seeds, float).mean(0) for seeds in by_snr.values()])


def _rebuilt(lines: list[list[Leak]]) -> Picture:
    """Of several runs, each at its leakiest; of one run, each condition or else several frames."""
    if len(lines) > 1:
        columns = [(max(line, key=lambda x: x.row["distance_correlation"]), 0) for line in lines]
    elif len(lines[0]) > 1:
        columns = [(leak, 0) for leak in lines[0]]
    else:
        columns = [(lines[0][0], frame) for frame in range(len(lines[0][0].pictures["frame"]))]
    columns = columns[:_MOST_COLUMNS]
    figure, axes = panels(len(_ROWS) * len(columns), len(columns), (1.6, 1.6))
    for row, (key, label) in enumerate(_ROWS.items()):
        for column, (leak, frame) in enumerate(columns):
            title = "" if row else _about(leak, with_snr=True).replace(", ", "\n")
            show_constellation(axes[row * len(columns) + column], leak.pictures[key][frame], title)
        axes[row * len(columns)].set_ylabel(label)
    return Picture("privacy-rebuilt", "Held-out frames, and what the server makes of them.", figure)


def _tradeoff(lines: dict[str, list[Leak]]) -> Picture:
    figure, axes = panels(3, 3, (3.4, 3.0), sharey=True)
    for style, (name, line) in zip(unlike_styles(len(lines)), lines.items(), strict=True):
        accuracies, *leaked = _points(line).T
        for panel, xs in zip(axes, leaked, strict=True):
            panel.plot(xs, accuracies, gid=name, **line_style(style))
    labels = "distance correlation", "image rebuilt: has lower", "image rebuilt: lacks lower"
    for panel, label in zip(axes, labels, strict=True):
        panel.set(xlabel=label, xlim=(-0.03, 1.03))
    axes[0].set_ylabel("accuracy over the link (%)")
    legend_below(figure)
    return Picture("privacy-tradeoff", "Accuracy against what leaks, as means over seeds.", figure)


@styled()
def privacy_pictures(leaks: list[Leak]) -> list[Picture]:
    lines: dict[str, list[Leak]] = {}
    for leak in leaks:
        lines.setdefault(_about(leak, with_snr=False), []).append(leak)
    return [_rebuilt(list(lines.values())), *([_tradeoff(lines)] if len(leaks) > 1 else [])]

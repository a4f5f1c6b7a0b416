"""The table and pictures of privacy measurements."""

from typing import Any

from sim.reports.canvas import Picture, legend_below, line_style, panels, show_constellation, styled
from sim.reports.table import Table, number
from sim.trained.privacy import Leak

NOTE = (
    "Errors are mean squared errors on held-out frames; one at the class mean's shows no leak "
    "beyond the label. Labels are revealed to the server, except by u-split. "
    "These are two attacks, not a guarantee: a stronger one may learn more."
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
    return {k: v for k, v in row.items() if k not in _MEASURES and "error" not in k}


def privacy_table(leaks: list[Leak]) -> Table:
    measures = {k: v for k, v in _MEASURES.items() if any(k in leak.row for leak in leaks)}
    rows = [
        [*_conditions(leak.row).values(), *(number(leak.row.get(key), ".3g") for key in measures)]
        for leak in leaks
    ]
    columns = [*_conditions(leaks[0].row), *measures.values()]
    return Table("privacy", "What the server learns of the frames", columns, rows, NOTE)


@styled()
def privacy_pictures(leaks: list[Leak]) -> list[Picture]:
    lines: dict[str, list[Leak]] = {}
    for leak in leaks:
        name = ", ".join(
            f"{k}={v}" if k == "cut" else str(v)
            for k, v in _conditions(leak.row).items()
            if "snr-db" not in k and k != "seed"
        )
        lines.setdefault(name, []).append(leak)
    # For each line, the condition that leaks most; for a single line, all its conditions.
    shown = [max(group, key=lambda x: x.row["distance_correlation"]) for group in lines.values()]
    columns = [(leak, 0) for leak in (shown if len(lines) > 1 else leaks)][:_MOST_COLUMNS]
    columns = (
        columns
        if len(columns) > 1
        else [(leaks[0], at) for at in range(len(leaks[0].pictures["frame"]))]
    )
    figure, axes = panels(len(_ROWS) * len(columns), len(columns), (1.6, 1.6))
    for row, (key, label) in enumerate(_ROWS.items()):
        for column, (leak, at) in enumerate(columns):
            about = [
                f"{k}={v}" if k == "cut" or "." in k else str(v)
                for k, v in _conditions(leak.row).items()
                if k != "seed"
            ]
            show_constellation(
                axes[row * len(columns) + column],
                leak.pictures[key][at],
                "\n".join(about) * (row == 0),
            )
        axes[row * len(columns)].set_ylabel(label)
    pictures = [
        Picture("privacy-rebuilt", "Held-out frames, and what the server makes of them.", figure)
    ]
    if len(leaks) > 1:
        figure, axes = panels(3, 3, (3.4, 3.0), sharey=True)
        for index, (name, group) in enumerate(lines.items()):
            rows = [leak.row for leak in group]
            leaked = [[row["distance_correlation"] for row in rows]]
            leaked += [
                [min(2, row[k] / row["error_class_mean"]) for row in rows]
                for k in ("error_with_lower", "error_without_lower")
            ]
            for panel, xs in zip(axes, leaked, strict=True):
                panel.plot(
                    xs,
                    [row["accuracy_over_link"] for row in rows],
                    marker="o",
                    gid=name,
                    **line_style(index),
                )
        for panel, label in zip(
            axes,
            (
                "distance correlation",
                "error over the class mean's: has lower",
                "the same: lacks lower (2 at most)",
            ),
            strict=True,
        ):
            panel.set_xlabel(label)
        axes[0].set_ylabel("accuracy over the link (%)")
        legend_below(figure, axes[0])
        pictures.append(Picture("privacy-tradeoff", "Accuracy against what leaks.", figure))
    return pictures

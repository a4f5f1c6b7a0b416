"""Figures in one style, as PNG and PDF."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
DASHES = ("-", "--", ":", "-.")
MARKERS = "os^Dvx*P"  # one a colour, so that lines differ in grey too
COLUMN_INCHES = {1: 3.5, 2: 7.16}  # of an IEEE page

_STYLE: Any = {
    "text.parse_math": False,  # names are users' text
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),  # longer ticks would run into each other
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "ps.fonttype": 42,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "figure.constrained_layout.use": True,
}


@dataclass
class Picture:
    name: str  # of its files
    caption: str
    figure: Figure

    def rendered(self, form: str) -> bytes:
        buffer = io.BytesIO()
        with styled():
            self.figure.savefig(buffer, format=form, dpi=200)
        return buffer.getvalue()


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(
    count: int, columns: int, size: tuple[float, float], **shared: Any
) -> tuple[Figure, list]:
    """`count` axes of `size` inches each, in rows of at most `columns`, but within a page."""
    columns = min(count, columns)
    rows = -(-count // columns)
    scale = min(1.0, COLUMN_INCHES[2] / (size[0] * columns))
    figure = Figure(figsize=(scale * size[0] * columns, scale**0.7 * size[1] * rows))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def line_style(index: int) -> dict[str, Any]:
    dash, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "marker": MARKERS[colour], "linestyle": DASHES[dash % 4]}


def unlike_styles(count: int) -> list[int]:
    """Indices for `line_style` whose neighbours differ in colour, marker and dash."""
    colours = len(COLOURS)
    return [at % colours + colours * (at + at // colours) for at in range(count)]


def line_styles(names: list[str]) -> list[int]:
    """Indices for `line_style`: where names read "method, rest", a colour and a dash for each."""
    parts = [name.partition(", ") for name in names]
    firsts, rests = (list(dict.fromkeys(part[at] for part in parts)) for at in (0, 2))
    if not 1 < len(firsts) <= len(COLOURS) or not 1 < len(rests) <= len(DASHES):
        return unlike_styles(len(names))
    return [firsts.index(first) + len(COLOURS) * rests.index(rest) for first, _, rest in parts]


def log_scale(axis: Any) -> None:
    """With plain numbers for ticks, as mathtext is off."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter("")


def log_scale_if_wide(*panels: Any) -> None:
    """All of them, or none."""
    lines = [line for axes in panels for line in axes.get_lines() if line.get_gid()]
    xs = np.concatenate([[], *(line.get_xdata() for line in lines)])
    xs = xs[np.isfinite(xs)]
    for axes in panels if len(xs) and xs.min() > 0 and xs.max() > 30 * xs.min() else ():
        log_scale(axes.xaxis)


def legend_below(figure: Figure) -> None:
    # By their ids, as a label that starts with _ would be hidden.
    named = {line.get_gid(): line for each in figure.axes for line in each.get_lines()}
    named.pop(None, None)
    names, lines = list(map(str, named)), list(named.values())
    width, height = figure.get_size_inches()
    names = [textwrap.fill(name, int((width - 0.6) / 0.065)) for name in names]
    columns = max(1, min(len(names), int(width / (0.55 + 0.063 * max(map(len, names), default=0)))))
    figure.set_size_inches(width, height + 0.17 * -(-len(names) // columns))
    figure.legend(lines, names, loc="outside lower center", ncols=columns, columnspacing=1)


def show_constellation(axes: Any, image: Any, title: str = "") -> None:
    axes.imshow(image.squeeze().numpy(), origin="lower", cmap="magma", vmin=-1, vmax=1)
    axes.set(title=title, xticks=[], yticks=[])

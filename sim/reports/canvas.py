"""Figures in one style, as PNG and PDF."""

import io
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

_STYLE: Any = {
    "text.parse_math": False,  # names are users' text
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),  # longer ticks would run into each other
    "legend.frameon": False,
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
            self.figure.savefig(buffer, format=form, dpi=150)
        return buffer.getvalue()


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(
    count: int, columns: int, size: tuple[float, float], **shared: Any
) -> tuple[Figure, list]:
    """`count` axes of `size` inches each, in rows of at most `columns`."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index // len(COLOURS) % 4]}


def line_styles(names: list[str]) -> list[int]:
    """Indices for `line_style`: where names read "method, rest", a colour and a dash for each."""
    parts = [name.partition(", ") for name in names]
    firsts, rests = (list(dict.fromkeys(part[at] for part in parts)) for at in (0, 2))
    if not 1 < len(firsts) <= len(COLOURS) or len(rests) > len(DASHES):
        return list(range(len(names)))
    return [firsts.index(first) + len(COLOURS) * rests.index(rest) for first, _, rest in parts]


def log_scale(axis: Any) -> None:
    """With plain numbers for ticks, as mathtext is off."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter("")


def log_scale_if_wide(axes: Any) -> None:
    xs = np.concatenate([line.get_xdata() for line in axes.get_lines()])
    xs = xs[np.isfinite(xs)]
    if len(xs) and xs.min() > 0 and xs.max() > 30 * xs.min():
        log_scale(axes.xaxis)


def legend_below(figure: Figure, axes: Any) -> None:
    lines = [line for line in axes.get_lines() if line.get_gid()]
    names = [line.get_gid() for line in lines]  # a label that starts with _ would be hidden
    width, height = figure.get_size_inches()
    columns = max(1, min(len(names), int(width / (0.7 + 0.07 * max(map(len, names), default=0)))))
    figure.set_size_inches(width, height + 0.2 * -(-len(names) // columns))
    figure.legend(lines, names, loc="outside lower center", ncols=columns)


def show_constellation(axes: Any, image: Any, title: str = "") -> None:
    axes.imshow(image.squeeze().numpy(), origin="lower", cmap="magma", vmin=-1, vmax=1)
    axes.set(title=title, xticks=[], yticks=[])

"""A table of text, and its forms as CSV, Markdown, LaTeX and HTML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jinja2

from sim.reports.latex import PAGE_POINTS, tabulars
from sim.runs.formats import csv_bytes

MISSING = "–"
_MOST_LABELS = 4

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
)


class Number(str):
    """A figure as it is printed, which keeps its value for the CSV file."""

    value: float | None
    half_width: float | None  # of its interval
    is_best = False

    def __new__(cls, text: str, value: float | None, half_width: float | None = None) -> Self:
        shown = super().__new__(cls, text)
        shown.value, shown.half_width = value, half_width
        return shown


def number(value: float | None, form: str = ".1f") -> Number:
    if value is None:
        return Number(MISSING, None)
    form = ",.0f" if form.endswith("g") and abs(value) >= 0.9995 * 10 ** int(form[-2]) else form
    return Number(format(value, form), int(value) if value % 1 == 0 else value)


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    records: Sequence[dict[str, Any]] = ()  # for the CSV file, if a cell holds several figures
    appendix: bool = False  # a sweep has too many of its rows to print
    labels: int | None = None  # of its first columns, which name a row
    over: str = ""  # what the other columns are values of

    @cached_property
    def label_count(self) -> int:
        """Unless given, as few as tell its rows apart."""
        counts = range(1, min(_MOST_LABELS, len(self.columns) - 1) + 1)
        clear = (n for n in counts if len({repr(row[:n]) for row in self.rows}) == len(self.rows))
        return self.labels or next(clear, 1)

    @property
    def heads(self) -> list[str]:
        """The columns, for forms that have a single row of them."""
        return [
            f"{self.over} = {name}" if self.over and at >= self.label_count else name
            for at, name in enumerate(self.columns)
        ]

    def is_numeric(self, column: int) -> bool:
        return all(re.fullmatch(r"[-+−–\d.,e±()% ]*", str(row[column])) for row in self.rows)

    def csv(self) -> bytes:
        records: list[dict[str, Any]] = [{} for _ in self.rows]
        for at, column in enumerate(self.heads):
            cells = [row[at] for row in self.rows]
            widths = [getattr(cell, "half_width", None) for cell in cells]
            for record, cell, width in zip(records, cells, widths, strict=True):
                record[column] = cell.value if isinstance(cell, Number) else cell
                record |= {f"{column} ±": width} if set(widths) != {None} else {}
        return csv_bytes(self.records or records)

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + f"\n\n{self.note}"

    def escaped_markdown(self) -> str:
        """With its cells as plain text, and the best in bold."""

        def plain(cell: Any) -> str:
            text = re.sub(r"[\\`*_|<>\[\]&~$!]", r"\\\g<0>", " ".join(str(cell).split()))
            return f"**{text}**" if getattr(cell, "is_best", False) else text

        rows = [list(map(plain, row)) for row in self.rows]
        return (
            replace(self, columns=list(map(plain, self.heads)), rows=rows).markdown().rstrip()
            + "\n"
        )

    def latex(self, points: float = PAGE_POINTS) -> str:
        return tabulars(self, points)

    def _repr_html_(self) -> str:
        return TEMPLATES.get_template("table.html").render(table=self)

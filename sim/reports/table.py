"""A table of text, and its CSV and LaTeX forms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from sim.runs.formats import csv_bytes

MISSING = "–"

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # else options of the \\ before
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "},
    **{"±": r"$\pm$", "−": "$-$", "–": "--", "×": r"$\times$", "·": r"$\cdot$"},
    **{"λ": r"$\lambda$", "τ": r"$\tau$", "γ": r"$\gamma$", "α": r"$\alpha$"},
}


def latex_text(text: str) -> str:
    # pdfLaTeX has no glyphs beyond the accented Latin letters, and stops at one.
    return "".join(_LATEX.get(c, c if " " <= c < "\u0180" else f"U+{ord(c):04X}") for c in text)


class Number(str):
    """A figure as it is printed, which keeps its value for the CSV file."""

    value: float | None
    half_width: float | None  # of its interval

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

    def is_numeric(self, column: int) -> bool:
        return all(re.fullmatch(r"[-+−–\d.,e±()% ]*", str(row[column])) for row in self.rows)

    def csv(self) -> bytes:
        records: list[dict[str, Any]] = [{} for _ in self.rows]
        for at, column in enumerate(self.columns):
            cells = [row[at] for row in self.rows]
            widths = [getattr(cell, "half_width", None) for cell in cells]
            for record, cell, width in zip(records, cells, widths, strict=True):
                record[column] = cell.value if isinstance(cell, Number) else cell
                record |= {f"{column} ±": width} if set(widths) != {None} else {}
        return csv_bytes(self.records or records)

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + f"\n\n{self.note}"

    def latex(self) -> str:
        """A tabular that needs no package."""

        def line(cells: Sequence[Any]) -> str:
            return " & ".join(latex_text(str(cell)) for cell in cells) + r" \\"

        alignment = "".join("r" if self.is_numeric(i) else "l" for i in range(len(self.columns)))
        body = [r"\hline", line(self.columns), r"\hline", *map(line, self.rows), r"\hline"]
        return "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}", ""])

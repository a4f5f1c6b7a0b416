"""A table of text, and its CSV and LaTeX forms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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


def number(value: float | None, form: str = ".1f") -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}" if form == ".3g" and abs(value) >= 1000 else format(value, form)


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""

    def is_numeric(self, column: int) -> bool:
        return all(re.fullmatch(r"[-+−–\d.,e±()% ]*", str(row[column])) for row in self.rows)

    def csv(self) -> bytes:
        def ungrouped(cell: Any) -> Any:
            is_grouped = re.fullmatch(r"\d{1,3}(,\d{3})+", str(cell))
            return str(cell).replace(",", "") if is_grouped else cell

        plain = [list(map(ungrouped, row)) for row in self.rows]
        return csv_bytes([dict(zip(self.columns, row, strict=True)) for row in plain])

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

"""A table as LaTeX that needs no package, and that fits its page."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sim.reports.table import Table

PAGE_POINTS = 345  # of the `article` class
_GAP_POINTS = 8
_LINES_A_PAGE = 42
_LABEL_LETTERS, _TEXT_LETTERS, _NUMBER_LETTERS, _LEAST_LETTERS = (
    40,
    26,
    35,
    12,
)  # before they are wrapped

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


def _letter_points(letter: str) -> float:
    if letter >= "\u0180" and letter not in _LATEX:  # it is spelt out as its code point
        return 29
    if letter in " .,:;()[]'iljft-":
        return 2.9
    return 7.2 if letter in "mw%±−×=+&#@<>" or letter.isupper() else 4.5


def _points(text: str) -> float:
    """Its width at \\footnotesize, on the wide side."""
    return sum(map(_letter_points, text))


def _cell(lines: Sequence[str], side: str, is_best: bool = False) -> str:
    text = r"\\".join(map(latex_text, lines))
    text = rf"\begin{{tabular}}[c]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if lines[1:] else text
    return rf"\textbf{{{text}}}" if is_best else text


def _wrapped(table: "Table", column: int) -> list[list[str]]:
    """The lines of its head, and of each of its cells."""
    cells = [str(row[column]) for row in table.rows]
    if table.is_numeric(column):
        letters = min(max(map(len, cells), default=0), _NUMBER_LETTERS)
    elif column < table.label_count:
        letters = min(_LABEL_LETTERS // table.label_count, _TEXT_LETTERS)
    else:
        letters = _TEXT_LETTERS
    letters = max(letters, _LEAST_LETTERS)
    return [textwrap.wrap(text, letters) for text in (table.columns[column], *cells)]


def _side_by_side(table: "Table", widths: list[float], points: float) -> list[list[int]]:
    """The columns of each tabular. All have the labels."""
    labels = list(range(table.label_count))
    parts = [list(labels)]
    for column in range(len(labels), len(widths)):
        if parts[-1] != labels and sum(widths[at] for at in (*parts[-1], column)) > points:
            parts.append(list(labels))
        parts[-1].append(column)
    return parts


def _pages(texts: list[list[list[str]]]) -> list[list[int]]:
    pages, lines = [list[int]()], 0
    for row in range(1, len(texts[0])):
        height = max(1, *(len(column[row]) for column in texts))
        if pages[-1] and (lines := lines + height) > _LINES_A_PAGE:
            pages, lines = [*pages, []], height
        pages[-1].append(row)
    return pages


def tabulars(table: "Table", points: float = PAGE_POINTS) -> str:
    """One, or several below each other where it would be too wide or too long."""
    texts = [_wrapped(table, column) for column in range(len(table.columns))]
    bold = 1.15 if any(getattr(cell, "is_best", False) for row in table.rows for cell in row) else 1
    widths = [
        _GAP_POINTS + bold * max((_points(x) for c in each for x in c), default=0) for each in texts
    ]
    sides = ["r" if table.is_numeric(column) else "l" for column in range(len(texts))]

    def line(row: int, part: list[int]) -> str:
        given: Any = table.rows[row - 1] if row else table.columns
        cells = (
            _cell(texts[at][row], sides[at], getattr(given[at], "is_best", False)) for at in part
        )
        return " & ".join(cells) + r" \\"

    def tabular(rows: list[int], part: list[int]) -> str:
        count = len(part) - table.label_count
        over = (
            "&" * table.label_count
            + rf" \multicolumn{{{count}}}{{c}}{{{latex_text(table.over)}}} \\"
        )
        head = [r"\hline", *[over] * bool(table.over), line(0, part), r"\hline"]
        begin = rf"\begin{{tabular}}{{{''.join(sides[at] for at in part)}}}"
        return "\n".join(
            [begin, *head, *(line(row, part) for row in rows), r"\hline", r"\end{tabular}"]
        )

    parts = _side_by_side(table, widths, points)
    body = "\n\\par\\medskip\\noindent\n".join(
        tabular(rows, p) for rows in _pages(texts) for p in parts
    )
    return (
        rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_GAP_POINTS // 2}pt}}\noindent"
        + f"\n{body}}}\n"
    )

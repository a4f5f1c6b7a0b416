"""One result of some folders, by rows and columns of settings, as a table for a paper."""

from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Literal, cast

from flower_amc.errors import InputError
from sim.reports import columns as known
from sim.reports.groups import Group
from sim.reports.spread import NOTES, Spread, with_interval
from sim.reports.table import Number, Table, number
from sim.reports.writing import check_choices, form_of, write_file

Best = Literal["highest", "lowest", "none"]

_POINTS = {1: 252, 2: 516}  # of one IEEE column, and of two
_COSTS = ("_s", "_j", "bits", "values", "_to_target", "loss", "seconds_per_round", "spread")


def _better(value: str) -> Best:
    """Of a figure that a method logged, nobody knows."""
    if value.endswith(_COSTS):
        return "lowest"
    return "highest" if "accuracy" in value else "none"


def _mark(contest: Sequence[tuple[Number, Number]], best: Best) -> None:
    """Of cells and what each is judged by: all whose figure prints as the best does."""
    entered = [(cell, by) for cell, by in contest if None not in (cell.value, by.value)]
    if best != "none" and len(entered) > 1:
        first = (max if best == "highest" else min)(entered, key=lambda each: each[1].value or 0)
        for cell, by in entered:
            cell.is_best = by.split()[0] == first[1].split()[0]


def _on_validation_frames(group: Group, value: str) -> Number:
    scores = [run.history[-1].get(value) for run in group.runs.values()]
    return with_interval(() if None in scores else cast(list[float], scores))


def _in_order(keys: list[tuple]) -> list[tuple]:
    keys = list(dict.fromkeys(keys))
    return sorted(keys) if all(isinstance(part, Real) for key in keys for part in key) else keys


def table(
    folders: known.Folders,
    rows: str | Sequence[str] = "method",
    columns: str | None = None,
    value: str = "accuracy",
    *,
    spread: Spread = "interval",
    best: Best | None = None,
    width: int = 1,
    out: str | Path | None = None,
) -> Table:
    """Keys that vary and are not named join `rows`. The best is marked."""
    check_choices(width, spread)
    if best not in (None, "highest", "lowest", "none"):
        raise InputError("best is highest, lowest or none.")
    form, groups = out and form_of(out, ("tex", "md", "csv")), known.gathered(folders)
    down = [known.known(groups, key) for key in ([rows] if isinstance(rows, str) else rows)]
    across, value = [known.known(groups, columns)] if columns else [], known.known(groups, value)
    known.require_labels(groups, [*down, *across])
    down = known.telling_apart(groups, [key for key in down if key not in across], across)
    rivals = "method" if "method" in (*down, *across) else [*down, *across][0]
    # One method's settings must not be chosen by the test frames.
    of_settings = len({group.settings["method"] for group in groups}) == 1
    by_validation = of_settings and value.startswith("accuracy") and _better(value) == "highest"
    by_validation &= not best
    style, cells = ".1f" if "accuracy" in value or value == "ceiling" else ".3g", {}
    contests: dict[str, list[tuple[Number, Number]]] = {}
    for group in groups:
        place = tuple(tuple(known.value_of(group, key) for key in keys) for keys in (down, across))
        cell = cells[place] = with_interval(known.samples_of(group, value), style, spread)
        by = _on_validation_frames(group, value) if by_validation else cell
        rest = [known.value_of(group, key) for key in (*down, *across) if key != rivals]
        contests.setdefault(repr(rest), []).append((cell, by))
    if all(cell.value is None for cell in cells.values()):
        raise InputError(f"No run has a final number for '{value}'.")
    for contest in contests.values():
        _mark(contest, best or _better(value))
    heads, title = _in_order([column for _, column in cells]), known.title_of(value)
    lines = [
        [*("–" if part is None else part for part in row or [title])]
        + [cells.get((row, head), number(None)) for head in heads]
        for row in _in_order([row for row, _ in cells])
    ]
    seeds = sorted({len(group.runs) for group in groups})
    note = f"{NOTES[spread]} Seeds: {' or '.join(map(str, seeds))}." * (seeds[-1] > 1)
    if by_validation and any(cell.is_best for cell in cells.values()):
        note = f"{note} Marked is the best on the validation frames.".strip()
    names = [
        *(map(known.title_of, down) if down else [""]),
        *(str(head[0]) if head else title for head in heads),
    ]
    over = known.title_of(across[0]) if across else ""
    made = Table("table", title, names, lines, note, labels=max(1, len(down)), over=over)
    if out and form:
        texts = {"tex": lambda: made.latex(_POINTS[width]), "md": made.escaped_markdown}
        write_file(out, made.csv() if form == "csv" else texts[form]().encode())
    return made

"""Tables in text, as spreadsheets and scripts save them."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flower_amc.data.formats.catalog import NoSamples
from flower_amc.errors import InputError

_NUMBER = re.compile(r"[-+−]?\d+([.,]\d*)?([eE][-+]?\d+)?")
_LABEL_TITLES = ("label", "labels", "y", "class", "mode", "modulation", "mod")
_SNR_TITLES = ("snr", "snr_db", "snr (db)", "z")
INDEX_TITLES = ("idx", "index", "")  # pandas gives its own none


def lines_of(file: Path) -> Iterator[str]:
    """Without empty ones and comments."""
    try:
        with file.open(encoding="utf-8-sig") as lines:
            yield from (line for line in lines if line.strip(",; \t\n") and line[0] not in "#%")
    except UnicodeDecodeError as error:
        raise NoSamples(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from error


def separator_in(line: str) -> str | None:
    """None is white space. Beside any other, a comma is a decimal point."""
    return next((mark for mark in ";\t,|" if mark in line.strip()), None)


def cells_of(line: str, separator: str | None) -> list[str]:
    cells = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if separator
        else line.split()
    )
    return [cell.strip() for cell in cells]


def _rows(file: Path) -> list[list[str]]:
    """From the first that has as many cells as the last: a heading may come before."""
    lines = list(lines_of(file))
    separator = separator_in("".join(lines[-1:]))
    if not (separator or set("".join(lines[:1]).lower().split()) & set(_LABEL_TITLES)):
        separator = ","  # a lone label may hold spaces
    rows = [cells_of(line, separator) for line in lines]
    return list(
        itertools.dropwhile(
            lambda row: len(row) != len(rows[-1]) or (len(row) > 2 and not any(row[1:])), rows
        )
    )


def _typed(cells: list[str]) -> np.ndarray:
    if not all(map(_NUMBER.fullmatch, set(cells))):
        return np.array(cells)
    return np.array([float(cell.replace(",", ".").replace("−", "-")) for cell in cells])


def labels_in(file: Path, column: str | None, counts: set[int]) -> dict[str, np.ndarray]:
    """`y`, and `snr` if it has that. `counts` are the numbers of frames that there may be."""
    if not file.is_file():
        raise InputError(f"its table of labels, {file}, does not exist.")
    rows = _rows(file)
    if len(rows) == 1 and len(rows[0]) in counts:
        rows = [[cell] for cell in rows[0]]
    if len(rows) < 2 or len({len(row) for row in rows}) != 1:
        raise InputError(f"{file.name} is empty, or its rows differ in their number of cells.")
    titles, wanted = (
        [cell.lower() for cell in rows[0]],
        (column.lower(),) if column else _LABEL_TITLES,
    )
    if not set(wanted) & set(titles):
        if column or len(titles) > 1:
            raise InputError(
                f"{file.name} begins with {', '.join(rows[0][:9])}, and has no column titled "
                f"{' or '.join(wanted)}. Name one: data.labels={file.name}:TITLE."
            )
        has_title = len(rows) not in counts and len(rows) - 1 in counts and rows[0] not in rows[1:]
        return {"y": _typed([row[0] for row in rows[has_title:]])}

    def titled(names: tuple[str, ...]) -> np.ndarray | None:
        at = next((titles.index(name) for name in names if name in titles), None)
        return None if at is None else _typed([row[at] for row in rows[1:]])

    order: np.ndarray | slice = slice(None)
    if (index := titled(INDEX_TITLES[:2])) is not None:  # a spreadsheet may have sorted the rows
        order = np.argsort(index)
        if (
            index.dtype.kind != "f"
            or index.min() not in (0, 1)
            or np.any(np.diff(index[order]) != 1)
        ):
            raise InputError(f"the index column of {file.name} does not number each frame once.")
    elif (index := titled(("",))) is not None and np.any(index[1:] < index[:-1]):
        raise InputError(
            f"the untitled column of {file.name} is out of order. Title it idx if it gives each "
            "row's frame, and remove it if the rows are in the frames' order."
        )
    if (snrs := titled(_SNR_TITLES)) is not None and snrs.dtype.kind != "f":
        bad = next(cell for cell in snrs.tolist() if not _NUMBER.fullmatch(cell))
        raise InputError(f"{file.name} has the SNR {bad!r}, which is no number.")
    found = {"y": titled(wanted), "snr": snrs}
    return {name: values[order] for name, values in found.items() if values is not None}

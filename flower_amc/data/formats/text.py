"""Samples as text: a recording in a column or two, or a frame in each row, as in HisarMod."""

import itertools
import operator
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flower_amc.data.formats.arrays import catalog_of
from flower_amc.data.formats.catalog import Catalog, NoSamples
from flower_amc.data.formats.recordings import Stretch, in_memory
from flower_amc.data.formats.tables import INDEX_TITLES, cells_of, lines_of, separator_in
from flower_amc.machine import require_memory
from flower_amc.settings import DataSettings

ENDINGS = (".txt", ".csv", ".tsv")

_NUMBERS = re.compile(r"""[\s"(]*[-+−]?[.,]?\d[\d\s.,;|"()eEij+−-]*""")
_SPACED_SIGN = re.compile(r" *([-+]) +")  # as in MATLAB's 1 + 2i
_MOST_TITLE_LINES = 50
_TIME_TITLES = ("t", "time", "timestamp", "sample", "n")
_I_AND_Q = (("i", "q"), ("re", "im"), ("real", "imag"))


def _i_and_q_alone(title: str, lines: Iterator[str]) -> Iterator[str] | None:
    """Those two columns, if the title names them."""
    separator = separator_in(title)
    titles = [cell.lower() for cell in cells_of(title, separator)]
    pair = next((pair for pair in _I_AND_Q if set(pair) <= set(titles)), None)
    if pair is None or titles == list(pair):
        return None
    pick = operator.itemgetter(*map(titles.index, pair))
    return (";".join(pick(cells_of(line, separator))) for line in lines)


def _table(file: Path) -> np.ndarray:
    """Its numbers, without a column that is titled as an index or a time."""
    lines, title = lines_of(file), ""
    for first in itertools.islice(lines, _MOST_TITLE_LINES):
        if _NUMBERS.fullmatch(first):
            break
        if two := _i_and_q_alone(first, lines):
            lines, first, title = two, next(two, ""), ""
            break
        title = first
    else:
        raise NoSamples("it does not begin with rows of numbers.")
    require_memory(
        6 * file.stat().st_size, "loading it", "Convert it to HDF5, which is read in part."
    )
    separator = separator_in(first)
    plain = str.maketrans({"i": "j", "−": "-", '"': " ", ",": ".", separator or " ": " "})
    cleaned = (
        _SPACED_SIGN.sub(r"\1", line).translate(plain) for line in itertools.chain([first], lines)
    )
    try:
        values = np.loadtxt(cleaned, complex if re.search("[ij]", first) else float, ndmin=2)
    except ValueError as error:
        raise NoSamples(f"it is no table of numbers: {str(error).partition(';')[0]}") from error
    titles = [cell.lower() for cell in cells_of(title, separator)]
    if len(titles) != values.shape[1]:
        return values
    if any(_NUMBERS.fullmatch(cell) and not cell.isdigit() for cell in titles):
        raise NoSamples(f"the row {title.strip()[:60]!r} is neither all numbers nor titles.")
    kept = [at for at, name in enumerate(titles) if name not in (*INDEX_TITLES, *_TIME_TITLES)]
    return values[:, kept] if len(kept) < len(titles) else values


def _samples(file: Path) -> np.ndarray:
    if np.iscomplexobj(values := _table(file)):
        return values
    if values.shape[1] != 2:
        raise NoSamples(
            f"it has {values.shape[1]} columns of real numbers. Expected two for I and Q, or "
            "columns with those titles, or complex numbers such as 1+2i."
        )
    return values[:, :1] + 1j * values[:, 1:]


def stretches(file: Path, data: DataSettings) -> list[Stretch]:
    samples = _samples(file)
    return [in_memory(samples.ravel(), file.name)] if 1 in samples.shape else []


def read(path: Path, data: DataSettings) -> Catalog:
    return catalog_of(path, {"X": _table(path) if data.view == "raw" else _samples(path)}, data)

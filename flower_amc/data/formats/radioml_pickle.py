"""The pickles of RadioML 2016 and RML22: {(name, snr): float32 (N, 2, L)}."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from flower_amc.data.formats.arrays import catalog_of
from flower_amc.data.formats.catalog import Catalog
from flower_amc.errors import InputError
from flower_amc.machine import require_memory
from flower_amc.settings import DataSettings


def _plain_dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    if dtype.hasobject:  # an array of objects, rebuilt from a file's bytes, is raw pointers
        raise InputError("it holds arrays of Python objects, so it was not loaded.")
    return dtype


def _scalar(dtype: np.dtype, data: bytes | str) -> Any:
    """RML22's SNRs are NumPy's integers."""
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.str).item()


def _latin1(text: str, encoding: str) -> bytes:
    return text.encode("latin1")


_ARRAY = np.zeros(1)
_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct
    ("numpy", "dtype"): _plain_dtype,
    ("_codecs", "encode"): _latin1,
}
for _package in ("numpy.core", "numpy._core"):
    _ALLOWED[f"{_package}.multiarray", "_reconstruct"] = lambda *_: np.empty(0, np.int8)
    _ALLOWED[f"{_package}.multiarray", "scalar"] = _scalar
    _ALLOWED[f"{_package}.numeric", "_frombuffer"] = _ARRAY.__reduce_ex__(5)[0]


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise InputError(
                f"it names {module}.{name}, which is not one of NumPy's array globals and could "
                "run code, so it was not loaded."
            )
        return _ALLOWED[module, name]


def read(path: Path, data: DataSettings) -> Catalog:
    with path.open("rb") as file:
        if not re.match(rb"\x80[\x02-\x05]|\(d|}q|c\w+\n", file.read(16)):
            raise InputError("it is no RadioML pickle. For raw IQ samples, set data.sample-type.")
    require_memory(
        3 * path.stat().st_size, "loading it", "Convert it to HDF5, which is read in part."
    )
    with path.open("rb") as file:
        groups = _ArraysOnly(file, encoding="latin1").load()
    if not (
        isinstance(groups, dict)
        and groups
        and all(
            isinstance(key, tuple) and len(key) == 2 and isinstance(frames, np.ndarray)
            for key, frames in groups.items()
        )
    ):
        raise InputError("it is not a RadioML pickle of {(name, snr): frames}.")
    keys = sorted(groups)
    counts = [len(groups[key]) for key in keys]
    arrays = {
        "y": np.repeat([name for name, _ in keys], counts),
        "snr": np.repeat([snr for _, snr in keys], counts),
        "X": np.concatenate([groups.pop(key) for key in keys]),
    }
    return catalog_of(path, arrays, data)

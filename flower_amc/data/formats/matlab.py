"""MATLAB's .mat files, v5 to v7.3. Arrays keep the order of axes that MATLAB shows."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from flower_amc.data.formats.arrays import catalog_of
from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.formats.hdf5 import datasets_in
from flower_amc.errors import InputError
from flower_amc.machine import require_memory
from flower_amc.settings import DataSettings

_AS_TEXT = "Save labels as cellstr(labels), a char matrix or numbers."


class _Reversed:
    """A v7.3 array on disk, where its axes are in reverse order."""

    def __init__(self, stored: Any) -> None:
        self.stored, self.shape = stored, stored.shape[::-1]
        self.dtype, self.ndim, self.size = stored.dtype, stored.ndim, stored.size

    def __getitem__(self, key: Any) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        return self.stored[(..., *key[::-1])].T

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.stored[()].T, dtype)


def _lines(characters: Any) -> list[str]:
    return [row.astype("<u2").tobytes().decode("utf-16-le") for row in characters[()].T]


def _from_v73(name: str, stored: Any) -> Any:
    kind = stored.attrs.get("MATLAB_class", b"")
    if kind == b"char":
        return np.array(_lines(stored))
    if kind == b"cell":
        return np.array(["".join(_lines(stored.file[ref])) for ref in stored[()].T.flat])
    if kind in (b"categorical", b"string"):
        raise InputError(
            f"'{name}' is a {kind.decode()} array, which only MATLAB reads. {_AS_TEXT}"
        )
    return _Reversed(stored)


def _from_v5(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat  # slow to import

    size = sum(16 * math.prod(shape) for _, shape, _ in whosmat(path))
    require_memory(size, "loading it", "Save it with -v7.3, which is read in part.")
    arrays = {k: v for k, v in loadmat(path).items() if not k.startswith("__")}
    if "None" in arrays:  # scipy's name for an object of a MATLAB class
        raise InputError(
            f"it has a categorical or string array, which only MATLAB reads. {_AS_TEXT}"
        )
    for name, array in arrays.items():
        if array.dtype == object and all(np.size(cell) == 1 for cell in array.flat):
            arrays[name] = np.array([cell.item() for cell in array.flat])
    return arrays


def read(path: Path, data: DataSettings) -> Catalog:
    if h5py.is_hdf5(path):
        arrays = {name: _from_v73(name, stored) for name, stored in datasets_in(path).items()}
    else:
        arrays = _from_v5(path)
    return catalog_of(path, arrays, data, frames_first=False)

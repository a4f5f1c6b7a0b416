"""MATLAB's .mat files, v5 to v7.3. Arrays keep the order of axes that MATLAB shows."""

import logging
import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from flower_amc.data.formats.arrays import catalog_of
from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.formats.hdf5 import datasets_in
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


def _from_v73(stored: Any) -> Any:
    """None for an object of a MATLAB class."""
    kind = stored.attrs.get("MATLAB_class", b"")
    if "MATLAB_object_decode" in stored.attrs or kind in (b"categorical", b"string"):
        return None
    if kind == b"char":
        return np.array(_lines(stored))
    if kind == b"cell":
        return np.array(["".join(_lines(stored.file[ref])) for ref in stored[()].T.flat])
    return _Reversed(stored)


def _from_v5(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import loadmat, varmats_from_mat, whosmat  # slow to import

    remedy = "Save it with -v7.3, which is read in part."
    require_memory(2 * path.stat().st_size, "loading it", remedy)
    with path.open("rb") as file:
        variables = dict(varmats_from_mat(file))
    variables.pop("", None)  # the contents of objects
    objects, size = dict[str, Any](), 0
    for name, each in list(variables.items()):
        try:
            size += sum(16 * math.prod(shape) for _, shape, _ in whosmat(each))
        except TypeError:  # an object of a MATLAB class has no shape
            objects[name] = None
            del variables[name]
    require_memory(size, "loading it", remedy)
    arrays = {name: loadmat(each)[name] for name, each in variables.items()}
    for name, array in arrays.items():
        if array.dtype == object and all(np.size(cell) == 1 for cell in array.flat):
            arrays[name] = np.array([cell.item() for cell in array.flat])
    return arrays | objects


def read(path: Path, data: DataSettings) -> Catalog:
    if h5py.is_hdf5(path):
        found = {name: _from_v73(stored) for name, stored in datasets_in(path).items()}
    else:
        found = _from_v5(path)
    arrays = {name: array for name, array in found.items() if array is not None}
    catalog = catalog_of(path, arrays, data, frames_first=False)
    if len(arrays) < len(found) and not catalog.classes:
        logging.getLogger(__name__).warning(
            "%s has a categorical or string array, which only MATLAB reads. %s", path, _AS_TEXT
        )
    return catalog

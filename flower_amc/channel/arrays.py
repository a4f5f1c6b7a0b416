"""Flower's Array to and from NumPy, in its own format, with one copy out and none in."""

import io
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict

_STYPE = Array(np.zeros(0)).stype


@lru_cache(maxsize=4096)
def _layout(dtype: np.dtype | str, shape: tuple[int, ...]) -> tuple[str, bytes]:
    """The dtype's name, and the .npy header of such an array in C order."""
    header = io.BytesIO()
    description = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    return str(dtype), header.getvalue()


def raw_array(dtype: str, shape: tuple[int, ...], stype: str, data: bytes) -> Array:
    # Array() spends ten times as long choosing among its overloads; a model has a hundred.
    array = Array.__new__(Array)
    vars(array).update(dtype=dtype, shape=shape, stype=stype, data=data)
    return array


def encode(values: np.ndarray) -> Array:
    dtype, header = _layout(values.dtype, values.shape)
    return raw_array(dtype, values.shape, _STYPE, b"".join((header, values.ravel().data)))


def view(array: Array) -> np.ndarray:
    """The values, read-only."""
    header = _layout(array.dtype, tuple(array.shape))[1]
    if array.stype != _STYPE or not array.data.startswith(header):
        return array.numpy()
    return np.frombuffer(array.data, array.dtype, offset=len(header)).reshape(array.shape)


def record_of(arrays: Mapping[str, Array]) -> ArrayRecord:
    """ArrayRecord(arrays), without its rebuilding every Array."""
    record = ArrayRecord()
    for name, array in arrays.items():
        record[name] = array
    return record


def array_records(content: RecordDict) -> dict[str, ArrayRecord]:
    return {name: record for name, record in content.items() if isinstance(record, ArrayRecord)}

"""Flower's ArrayRecord to and from NumPy, without the copies."""

import io
from collections import UserDict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict

_STYPE = Array(np.zeros(0)).stype
_ENTRIES = "_data"  # where a record keeps its arrays; not public, so a test watches it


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


def _encode(values: np.ndarray) -> Array:
    dtype, header = _layout(values.dtype, values.shape)
    return raw_array(dtype, values.shape, _STYPE, b"".join((header, values.ravel().data)))


def _view(array: Array) -> np.ndarray:
    header = _layout(array.dtype, tuple(array.shape))[1]
    if array.stype != _STYPE or not array.data.startswith(header):
        return array.numpy()
    return np.frombuffer(array.data, array.dtype, offset=len(header)).reshape(array.shape)


class Frozen(dict[str, np.ndarray]):
    """Named arrays that nothing writes to any more, so that records can share them."""

    def __eq__(self, other: object) -> bool:
        return self is other


class _Deferred(UserDict[str, Array]):
    """A record's entries, encoded only if Flower or a user's code asks for one."""

    def __init__(self, arrays: Frozen) -> None:
        self.held: dict[str, Any] = arrays

    @property
    def data(self) -> dict[str, Array]:  # type: ignore[override]
        if isinstance(held := self.held, Frozen):
            self.held = {name: _encode(values) for name, values in held.items()}
        return self.held

    def copy(self) -> Any:
        return dict(self.data)

    def __reduce__(self) -> tuple:
        return dict, (self.data,)


def record_holding(arrays: Mapping[str, np.ndarray]) -> ArrayRecord:
    """A record of these very arrays, which become read-only."""
    for array in arrays.values():
        array.setflags(write=False)
    record = ArrayRecord()
    vars(record)[_ENTRIES] = _Deferred(arrays if isinstance(arrays, Frozen) else Frozen(arrays))
    return record


def held_by(record: ArrayRecord) -> Frozen | None:
    """The arrays of a record that nobody has needed to encode."""
    held = getattr(vars(record)[_ENTRIES], "held", None)
    return held if isinstance(held, Frozen) else None


def values_of(record: ArrayRecord) -> Mapping[str, np.ndarray]:
    """Any record's arrays, for reading only."""
    return held_by(record) or {name: _view(array) for name, array in record.items()}


def record_of(arrays: Mapping[str, Array]) -> ArrayRecord:
    """ArrayRecord(arrays), without its rebuilding every Array."""
    record = ArrayRecord()
    for name, array in arrays.items():
        record[name] = array
    return record


def array_records(content: RecordDict) -> dict[str, ArrayRecord]:
    return {name: record for name, record in content.items() if isinstance(record, ArrayRecord)}

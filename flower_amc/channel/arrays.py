"""Flower's records to and from torch tensors, without the copies and the repeated checks."""

import io
from collections import UserDict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, RecordDict

from flower_amc.data.frames import as_tensor
from flower_amc.gpu import moved

Record = TypeVar("Record")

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


def _values(array: Array) -> np.ndarray | None:
    """None unless it is one of NumPy's. Flower's old API leaves the dtype and the shape empty."""
    if not array.data.startswith(np.lib.format.MAGIC_PREFIX):
        return None
    header = array.dtype and _layout(array.dtype, tuple(array.shape))[1]
    if not (header and array.data.startswith(header)):
        return np.load(io.BytesIO(array.data), allow_pickle=False)
    return np.frombuffer(array.data, array.dtype, offset=len(header)).reshape(array.shape)


def _is_numeric(values: np.ndarray | None) -> bool:
    return values is not None and values.dtype.kind in "biufc"


def _holds_numbers(array: Array) -> bool:
    return _is_numeric(_values(array))


def _view(array: Array) -> np.ndarray:
    if (values := _values(array)) is None:
        return np.frombuffer(array.data, np.uint8)
    if not _is_numeric(values):
        return values.ravel().view(np.uint8)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


class Frozen(dict[str, torch.Tensor]):
    """Named tensors that nothing writes to any more, so records can share them."""

    def __eq__(self, other: object) -> bool:
        return self is other


class _Deferred(UserDict[str, Array]):
    """A record's entries, encoded only if Flower or a user's code asks for one."""

    def __init__(self, arrays: Frozen) -> None:
        self.held: dict[str, Any] = arrays

    @property
    def data(self) -> dict[str, Array]:  # type: ignore[override]
        if isinstance(held := self.held, Frozen):
            self.held = {name: _encode(tensor.numpy(force=True)) for name, tensor in held.items()}
        return self.held

    def copy(self) -> Any:
        return dict(self.data)

    def __reduce__(self) -> tuple:
        return dict, (self.data,)


def entries_of(record: Any) -> dict[str, Any]:
    """Of a RecordDict, ConfigRecord or MetricRecord, for reading only: Flower's views are slow."""
    return vars(record)[_ENTRIES]


def unchecked(kind: type[Record], entries: Any) -> Record:
    """A record that takes over entries known to be valid. Checking them is much of a message."""
    record = kind()
    vars(record)[_ENTRIES] = entries
    return record


def record_holding(tensors: Mapping[str, torch.Tensor]) -> ArrayRecord:
    """A record of these very tensors, which nothing may write to from now on."""
    frozen = tensors if isinstance(tensors, Frozen) else Frozen(tensors)
    return unchecked(ArrayRecord, _Deferred(frozen))


def held_by(record: ArrayRecord) -> Frozen | None:
    """The tensors of a record that nobody has needed to encode."""
    held = getattr(vars(record)[_ENTRIES], "held", None)
    return held if isinstance(held, Frozen) else None


def tensors_of(record: Any) -> Mapping[str, torch.Tensor]:
    """Any ArrayRecord's arrays, for reading only. Text or another encoding comes as its bytes."""
    return held_by(record) or {name: as_tensor(_view(array)) for name, array in record.items()}


def record_like(sent: ArrayRecord, arrived: Mapping[str, torch.Tensor]) -> ArrayRecord:
    """A record of what arrived of `tensors_of(sent)`, with its text as text again."""
    record = record_holding(arrived)
    for name, array in () if held_by(sent) else sent.items():
        if not _holds_numbers(array):
            record[name] = array
    return record


def record_of(arrays: Mapping[str, Array]) -> ArrayRecord:
    """ArrayRecord(arrays), without its rebuilding every Array."""
    record = ArrayRecord()
    for name, array in arrays.items():
        record[name] = array
    return record


def array_records(content: RecordDict) -> dict[str, ArrayRecord]:
    return {
        k: record for k, record in entries_of(content).items() if isinstance(record, ArrayRecord)
    }


def move_arrays(content: RecordDict, device: torch.device, but: str | None = None) -> None:
    """Put a GPU's tensors in place of the host's. Text stays as it is."""
    for name, record in array_records(content).items() if device.type != "cpu" else ():
        if name == but or not (held_by(record) or all(map(_holds_numbers, record.values()))):
            continue
        tensors = tensors_of(record)
        if any(tensor.is_cpu for tensor in tensors.values()):
            content[name] = record_holding({k: moved(t, device) for k, t in tensors.items()})

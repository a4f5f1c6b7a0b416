"""Between what handlers deal in (tensors, dicts of tensors, numbers) and Flower's records."""

from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from flower_amc.channel.arrays import entries_of, held_by, record_holding, tensors_of
from flower_amc.channel.marks import LONE_TENSOR, OWN, Mark, mark
from flower_amc.gpu import Later, now

Weights = Mapping[str, torch.Tensor]

_SCALARS = "scalars"
_MEASUREMENTS = f"{OWN}measurements"


class Received(MutableMapping[str, torch.Tensor]):
    """A dict of tensors that arrived. It is decoded on first use, so passing it on is free."""

    def __init__(self, record: ArrayRecord) -> None:
        self.record: ArrayRecord | None = record
        self._tensors: dict[str, torch.Tensor] = {}

    def _decoded(self) -> dict[str, torch.Tensor]:
        if self.record is not None:
            self._tensors = {name: tensor.clone() for name, tensor in peek(self).items()}
            self.record = None
        return self._tensors

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._decoded()[name]

    def __setitem__(self, name: str, tensor: torch.Tensor) -> None:
        self._decoded()[name] = tensor

    def __delitem__(self, name: str) -> None:
        del self._decoded()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded())

    def __len__(self) -> int:
        return len(self._decoded())


def peek(weights: Weights) -> Weights:
    """The same tensors without a copy, for code that only reads them."""
    if isinstance(weights, Received) and weights.record is not None:
        return tensors_of(weights.record)
    return weights


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_cpu:  # NumPy's call costs a third of torch's
        return torch.from_numpy(tensor.numpy(force=True).copy())
    return tensor.detach().resolve_conj().clone(memory_format=torch.contiguous_format)


def to_record(value: torch.Tensor | Weights) -> ArrayRecord:
    """A snapshot."""
    if isinstance(value, Received) and value.record is not None:
        return value.record
    tensors = {LONE_TENSOR: value} if isinstance(value, torch.Tensor) else value
    return record_holding({name: _copy_of(tensor) for name, tensor in tensors.items()})


def from_record(record: ArrayRecord) -> Any:
    lone = list(held_by(record) or record) == [LONE_TENSOR]
    return Received(record)[LONE_TENSOR] if lone else Received(record)


@dataclass(frozen=True)
class Marked:
    record: Any  # an ArrayRecord, or the plain value of a measurement
    kinds: tuple[Mark, ...]


Sendable = torch.Tensor | Weights | Marked


def _marked(value: Sendable, kind: Mark) -> Marked:
    inner = value if isinstance(value, Marked) else Marked(to_record(value), ())
    if {kind, *inner.kinds} >= {Mark.DIGITAL, Mark.AIR_SUM}:
        raise ValueError("bits cannot add up in the air: use digital or in_air, not both")
    return Marked(inner.record, (*inner.kinds, kind))


def relayed(value: Sendable) -> Marked:
    """From one client to the next. Mark both legs: the reply, and the message that passes it on."""
    return _marked(value, Mark.RELAY)


def broadcast(value: Sendable) -> Marked:
    """To several clients at one airtime. Give each of them this same object."""
    return _marked(value, Mark.BROADCAST)


def in_air(value: Sendable) -> Marked:
    """Summed in the air. Each reply says if it was `heard`, and the last one has the sum."""
    return _marked(value, Mark.AIR_SUM)


def in_blocks(value: Sendable) -> Marked:
    """Sent a batch of rows at a time, each batch with a fade of its own."""
    return _marked(value, Mark.BLOCKS)


def digital(value: Sendable) -> Marked:
    """As `link.bits` bits a value and free of error, also on an analog hop."""
    return _marked(value, Mark.DIGITAL)


def unbooked(value: Sendable) -> Marked:
    """Outside the experiment, as a checkpoint is: neither disturbed nor booked."""
    return _marked(value, Mark.SCORING)


def scoring(value: Any) -> Marked:
    """A measurement, which is unbooked. It takes plain values too."""
    has_tensors = isinstance(value, torch.Tensor | Mapping | Marked)
    return unbooked(value) if has_tensors else Marked(value, ())


def _are_equal(a: ArrayRecord, b: Any) -> bool:
    first, second = tensors_of(a), tensors_of(b)
    if first is second or list(first) != list(second):
        return first is second
    return all(t.dtype == second[k].dtype and torch.equal(t, second[k]) for k, t in first.items())


def _waits(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(each, Later) for each in items)


def pack(
    payload: Mapping[str, Any], earlier: Mapping[str, Any] = {}, shares_gpu: bool = False
) -> RecordDict:
    """A snapshot, which shares the records of an `earlier` one that it would only repeat."""
    content, scalars, measurements = RecordDict(), ConfigRecord(), {}
    for name, value in payload.items():
        if isinstance(value, Marked) and value.kinds:
            content[name] = value.record
            mark(content, name, *value.kinds)
        elif isinstance(value, Marked):
            measurements[name] = now(value.record)
        elif isinstance(value, torch.Tensor | Mapping):
            record = to_record(value)
            before = earlier.get(name) if getattr(value, "is_cpu", True) else None
            repeats = isinstance(before, ArrayRecord) and _are_equal(record, before)
            content[name] = earlier[name] if repeats else record
        elif shares_gpu and _waits(value):
            entries_of(scalars)[name] = value
        elif value is not None:
            scalars[name] = value.item() if isinstance(value, np.generic) else now(value)
    content[_SCALARS] = scalars
    if measurements:
        content[_MEASUREMENTS] = ConfigRecord(measurements)
    return content


def unpack(content: RecordDict) -> dict[str, Any]:
    payload: dict[str, Any] = {}
    for name, record in entries_of(content).items():
        if name in (_SCALARS, _MEASUREMENTS):
            payload |= entries_of(record)
        elif isinstance(record, ArrayRecord):
            payload[name] = from_record(record)
    return payload

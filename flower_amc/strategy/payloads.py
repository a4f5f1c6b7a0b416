"""Between what handlers deal in (tensors, dicts of tensors, numbers) and Flower's records."""

from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from flower_amc.channel.arrays import held_by, record_holding, values_of
from flower_amc.channel.marks import Mark, mark
from flower_amc.data.frames import as_tensor

Weights = Mapping[str, torch.Tensor]

_SCALARS = "scalars"
_LONE_TENSOR = "tensor"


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
        return {name: as_tensor(array) for name, array in values_of(weights.record).items()}
    return weights


def to_record(value: torch.Tensor | Weights) -> ArrayRecord:
    if isinstance(value, Received) and value.record is not None:
        return value.record
    tensors = {_LONE_TENSOR: value} if isinstance(value, torch.Tensor) else value
    return record_holding(
        {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}
    )


def from_record(record: ArrayRecord) -> Any:
    lone = list(held_by(record) or record) == [_LONE_TENSOR]
    return Received(record)[_LONE_TENSOR] if lone else Received(record)


@dataclass(frozen=True)
class Marked:
    record: ArrayRecord
    kind: Mark


def relayed(value: torch.Tensor | Weights) -> Marked:
    """From one client to the next. Mark both legs: the reply, and the message that passes it on."""
    return Marked(to_record(value), Mark.RELAY)


def broadcast(value: torch.Tensor | Weights) -> Marked:
    """To several clients at one airtime. Give each of them this same object."""
    return Marked(to_record(value), Mark.BROADCAST)


def in_air(value: torch.Tensor | Weights) -> Marked:
    """Summed in the air. Each reply says if it was `heard`, and the last one has the sum."""
    return Marked(to_record(value), Mark.AIR_SUM)


def in_blocks(value: torch.Tensor | Weights) -> Marked:
    """Sent a batch of rows at a time, each batch with a fade of its own."""
    return Marked(to_record(value), Mark.BLOCKS)


def scoring(value: torch.Tensor | Weights) -> Marked:
    """Outside the experiment: neither disturbed nor booked."""
    return Marked(to_record(value), Mark.SCORING)


def pack(payload: Mapping[str, Any]) -> RecordDict:
    content, scalars = RecordDict(), ConfigRecord()
    for name, value in payload.items():
        if isinstance(value, Marked):
            content[name] = value.record
            mark(content, name, value.kind)
        elif isinstance(value, torch.Tensor | Mapping):
            content[name] = to_record(value)
        elif value is not None:
            scalars[name] = value.item() if isinstance(value, np.generic) else value
    content[_SCALARS] = scalars
    return content


def unpack(content: RecordDict) -> dict[str, Any]:
    payload: dict[str, Any] = dict(content.get(_SCALARS, {}))
    for name, record in content.items():
        if isinstance(record, ArrayRecord):
            payload[name] = from_record(record)
    return payload

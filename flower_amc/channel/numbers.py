"""Plain numbers and text: a few are the protocol's chatter, and more are a payload."""

import math
from typing import Any

import torch
from flwr.app import ArrayRecord, RecordDict

from flower_amc.channel.arrays import entries_of
from flower_amc.channel.marks import LOSSES, OWN, Mark, marks_of
from flower_amc.gpu import now

FREE_NUMBERS = 32  # a message
_BYTES_A_NUMBER = 4


def numbers_to_book(content: RecordDict, local_steps: int) -> tuple[dict[str, torch.Tensor], int]:
    """A message's plain values as tensors, and their count, if they are too many to be free."""
    marks, lists, size = marks_of(content), {}, 0.0
    for name, record in entries_of(content).items():
        if isinstance(record, ArrayRecord) or name.startswith(OWN):
            continue
        if Mark.SCORING in marks.get(name, ()):
            continue
        for key, value in entries_of(record).items():
            items: Any = value if isinstance(value, list) else [value]
            if items and isinstance(items[0], str | bytes):
                items = b"".join(i if isinstance(i, bytes) else i.encode() for i in items)
                size += len(items) / _BYTES_A_NUMBER
            elif key == LOSSES and len(items) <= local_steps:
                continue
            else:
                size += len(items)
            lists[f"{name}.{key}"] = items
    if size <= FREE_NUMBERS:
        return {}, 0
    return {name: _as_tensor(items) for name, items in lists.items() if items}, math.ceil(size)


def _as_tensor(items: Any) -> torch.Tensor:
    """Integers, which arrive intact: a float goes as its eight bytes."""
    if isinstance(items, bytes):
        return torch.frombuffer(bytearray(items), dtype=torch.uint8)
    if isinstance((items := now(items))[0], float) or max(map(abs, items)) >= 2**63:
        return torch.tensor(items, dtype=torch.float64).view(torch.uint8)
    return torch.tensor(items)

"""How arrays travel between the driver and one worker, beside the call that names them."""

import math
import mmap
import os
import pickle
import secrets
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from flower_amc.channel.arrays import Frozen
from sim.engines.wire import Data, Records, Wire, with_data

# A message or reply with its node's state. None is the state last held by the worker or, on the
# way back, an unchanged one.
WireAndState = tuple[Wire, Records | None]

_LARGE_BYTES = 1 << 12
_TOKEN_BYTES = 16
_ALIGNMENT = 64


def _converted(pairs: list[WireAndState], convert: Callable[[Any], Any]) -> list[WireAndState]:
    return [
        ((metadata, with_data(content, convert), error), with_data(state, convert))
        for (metadata, content, error), state in pairs
    ]


def _on_host(tensors: Frozen) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


@lru_cache(maxsize=64)
def _layout(arrays: tuple[tuple[str, tuple[int, ...], np.dtype], ...]) -> tuple[list[tuple], int]:
    """Each with its offset in a block, and the block's size. Cached, it is pickled once a call."""
    layout, size = [], 0
    for name, shape, dtype in arrays:
        layout.append((name, shape, dtype, size))
        size += _aligned(math.prod(shape) * dtype.itemsize)
    return layout, size


class _OutOfBand:
    """Bytes that Ray copies straight into its object store, and that arrive as bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return bytes, (pickle.PickleBuffer(self.data),)


class Lane:
    """Through Ray's object store, which reaches any machine.

    Both ends remember the arrays of the last call, so a broadcast crosses once.
    """

    def __init__(self) -> None:
        # By the driver's id(), which stays unique while the driver holds on to the arrays.
        self._last_call: dict[int, Data] = {}

    def stow_call(self, pairs: list[WireAndState]) -> tuple[list[WireAndState], dict[int, Any]]:
        """The pairs with keys for their arrays, and each key's place: None if it is known."""
        known, self._last_call = self._last_call, {}

        def keyed(data: Data) -> int:
            self._last_call[id(data)] = data
            return id(data)

        self._rewind()
        pairs = _converted(pairs, keyed)
        return pairs, {k: None if k in known else self._put(d) for k, d in self._last_call.items()}

    def fetch_call(self, pairs: list[WireAndState], places: dict[int, Any]) -> list[WireAndState]:
        self._last_call = {k: self._last_call[k] for k, place in places.items() if place is None}
        self._last_call |= {k: self._get(place) for k, place in places.items() if place is not None}
        return _converted(pairs, self._last_call.__getitem__)

    def stow_replies(self, pairs: list[WireAndState]) -> list[WireAndState]:
        self._rewind()
        return _converted(pairs, self._put)

    def fetch_replies(self, pairs: list[WireAndState]) -> list[WireAndState]:
        return _converted(pairs, self._get)

    def _rewind(self) -> None:
        """Calls and replies take turns, so all that was stowed before has been fetched."""

    def _put(self, data: Data) -> Any:
        if isinstance(data, bytes):
            return _OutOfBand(data) if len(data) > _LARGE_BYTES else data
        return _on_host(data)  # quicker to pickle

    def _get(self, place: Any) -> Data:
        if isinstance(place, bytes):
            return place
        # A view would pin its part of the store for as long as a node's state lives.
        return Frozen({name: torch.from_numpy(array.copy()) for name, array in place.items()})


class MemoryLane(Lane):
    """Through one reused file in memory, for a worker on the driver's Linux machine.

    The object store touches new pages for each message, which costs several times the copy.
    """

    def __init__(self, path: str | int) -> None:
        super().__init__()
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115, PTH123  (closed with the lane)
        self._memory = mmap.mmap(self._file.fileno(), 0)

    @classmethod
    def create(cls) -> "tuple[MemoryLane, tuple[str, bytes]]":
        """A lane, and the address by which a worker joins it."""
        descriptor, token = os.memfd_create("flower-amc"), secrets.token_bytes(_TOKEN_BYTES)
        os.write(descriptor, token)
        return cls(descriptor), (f"/proc/{os.getpid()}/fd/{descriptor}", token)

    @classmethod
    def join(cls, path: str, token: bytes) -> Lane:
        """That lane if it is on this machine; otherwise the object store's."""
        try:
            if os.readlink(path).startswith("/memfd:flower-amc"):  # noqa: PTH115
                lane = cls(path)
                if lane._memory[:_TOKEN_BYTES] == token:
                    return lane
        except OSError:
            pass
        return Lane()

    def _rewind(self) -> None:
        self._end = _aligned(_TOKEN_BYTES)

    def _put(self, data: Data) -> Any:
        if isinstance(data, bytes):
            start = self._reserve(len(data))
            self._memory[start : start + len(data)] = data
            return slice(start, start + len(data))
        arrays = _on_host(data)
        layout, size = _layout(tuple([(name, a.shape, a.dtype) for name, a in arrays.items()]))
        start = self._reserve(size)
        for name, shape, dtype, offset in layout:
            np.ndarray(shape, dtype, self._memory, start + offset)[...] = arrays[name]
        return layout, start, size

    def _get(self, place: Any) -> Data:
        if self._memory.size() > len(self._memory):  # the other end has grown the file
            self._memory.resize(self._memory.size())
        if isinstance(place, slice):
            return self._memory[place]
        layout, start, size = place
        block = np.frombuffer(self._memory, np.uint8, size, start).copy()
        return Frozen(
            {
                name: torch.from_numpy(np.ndarray(shape, dtype, block, offset))
                for name, shape, dtype, offset in layout
            }
        )

    def _reserve(self, size: int) -> int:
        start = self._end
        self._end += _aligned(size)
        if self._end > len(self._memory):
            # Pages cost nothing until they are written. The other end's map must never shrink.
            self._memory.resize(max(2 * self._end, self._memory.size()))
        return start

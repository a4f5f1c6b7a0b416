"""How large arrays travel between the driver and one worker, beside the call that names them."""

import os
import pickle
import secrets
from collections.abc import Callable
from typing import Any

from flwr.app import ArrayRecord

from sim.engines.wire import Records

_LARGE_BYTES = 1 << 12
_TOKEN_BYTES = 16


def _with_data(records: Records | None, convert: Callable[[Any], Any]) -> Records | None:
    if records is None:
        return None
    return {
        name: (
            kind,
            {k: (*a[:3], convert(a[3])) for k, a in items.items()}
            if kind is ArrayRecord
            else items,
        )
        for name, (kind, items) in records.items()
    }


class _OutOfBand:
    """Bytes that Ray copies straight into its object store, and that arrive as bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return bytes, (pickle.PickleBuffer(self.data),)


class Lane:
    """Through Ray's object store, which reaches any machine."""

    def rewind(self) -> None:
        """Begin a call or its reply. All that was stowed before has been fetched."""

    def stow(self, records: Records | None) -> Records | None:
        return _with_data(
            records, lambda data: self._put(data) if len(data) > _LARGE_BYTES else data
        )

    def fetch(self, records: Records | None) -> Records | None:
        return records

    def _put(self, data: bytes) -> Any:
        return _OutOfBand(data)


class MemoryLane(Lane):
    """Through one reused file in memory, for a worker on the driver's Linux machine.

    The object store touches new pages for each message, which costs several times the copy.
    """

    def __init__(self, path: str | int) -> None:
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115, PTH123  (closed with the lane)
        self.rewind()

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
                if lane._get((0, _TOKEN_BYTES)) == token:
                    return lane
        except OSError:
            pass
        return Lane()

    def rewind(self) -> None:
        self._end = _TOKEN_BYTES

    def fetch(self, records: Records | None) -> Records | None:
        return _with_data(records, lambda data: self._get(data) if type(data) is tuple else data)

    def _put(self, data: bytes) -> Any:
        start = self._end
        if len(data) >= 1 << 30 or os.pwrite(self._file.fileno(), data, start) < len(data):
            return super()._put(data)  # more than one system call moves
        self._end += len(data)
        return start, len(data)

    def _get(self, place: tuple[int, int]) -> bytes:
        return os.pread(self._file.fileno(), place[1], place[0])

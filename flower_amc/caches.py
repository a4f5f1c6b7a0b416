"""Process-local caches. They only save time: a miss never changes a result."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_resident: dict[Hashable, Any] = {}
_building = threading.RLock()


def resident(key: Hashable, build: Callable[[], T]) -> T:
    """What this process holds under `key`, built on first use."""
    if key not in _resident:
        with _building:
            if key not in _resident:
                _resident[key] = build()
    return _resident[key]


def drop_caches() -> None:
    _resident.clear()

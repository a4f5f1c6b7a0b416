"""What a process holds for the run or study that it works on, and lets go of at its end."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class RunState:
    # Handed over, so that no path need exist here: sources by file and objects by reference.
    plugins: dict[str, Any] = field(default_factory=dict)
    datasets: Mapping[str, Any] = field(default_factory=dict)  # likewise, by their key
    # It only saves time: a miss never changes a result.
    cache: dict[Hashable, Any] = field(default_factory=dict)
    _building: threading.RLock = field(default_factory=threading.RLock)

    def resident(self, key: Hashable, build: Callable[[], T]) -> T:
        """What is cached under `key`, built on first use."""
        if key not in self.cache:
            with self._building:
                if key not in self.cache:
                    self.cache[key] = build()
        return self.cache[key]


# Flower calls a ClientApp with no place for it. A worker serves one run, and keeps this first one.
_current = RunState()


def run_state() -> RunState:
    return _current


@contextmanager
def own_run_state() -> Iterator[None]:
    """Begin with nothing, so that edited files are read again, and leave nothing behind."""
    global _current
    outer, _current = _current, RunState()
    try:
        yield
    finally:
        _current = outer

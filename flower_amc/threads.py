"""How many threads torch computes on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class _Team(threading.local):
    """OpenMP gives each calling thread a team of its own."""

    size: int | None = None  # as last set here
    stop: threading.Event | None = None


_team = _Team()


def use_threads(size: int) -> None:
    # Setting it drops oneDNN's caches, but it must be set once: MKL may otherwise use fewer.
    if not torch.get_num_threads() == size == _team.size:
        torch.set_num_threads(size)
        _team.size = size


def heed(stop: threading.Event) -> None:
    """Ctrl-C reaches the main thread alone. This one ends at its next batch once `stop` is set."""
    _team.stop = stop


def end_if_stopped() -> None:
    if _team.stop and _team.stop.is_set():
        raise KeyboardInterrupt


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """Compute repeatably, on exactly `threads` threads: their number changes the last bits."""
    size = torch.get_num_threads()
    deterministic, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        use_threads(threads)
        yield
    finally:
        use_threads(size)
        torch.backends.cudnn.deterministic = deterministic

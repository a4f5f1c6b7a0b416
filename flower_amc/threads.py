"""How many threads torch computes on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class _Team(threading.local):
    """OpenMP gives each calling thread a team of its own."""

    size: int | None = None  # as last set here


_team = _Team()


def use_threads(size: int) -> None:
    # Setting it drops oneDNN's caches, but it must be set once: MKL may otherwise use fewer.
    if not torch.get_num_threads() == size == _team.size:
        torch.set_num_threads(size)
        _team.size = size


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

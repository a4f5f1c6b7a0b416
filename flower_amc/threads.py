"""The threads that torch computes on: how many, and where they run."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch


class _Team(threading.local):
    """OpenMP gives each calling thread a team of its own."""

    size: int | None = None  # as last set here
    free_cpus: set[int] | None = None  # where its two threads could run, while they are pinned
    partner: int | None = None  # the id of its second thread
    pid: int | None = None  # where that was looked up: a fork has its own


_team = _Team()


def _partner() -> int | None:
    """The id of the team's second thread, if GNU OpenMP runs it."""
    if _team.pid != os.getpid():
        ids = set()
        if hasattr(openmp := ctypes.CDLL(None), "GOMP_parallel"):
            note = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
                lambda _: ids.add(threading.get_native_id())
            )
            openmp.GOMP_parallel(note, None, 2, 0)
        _team.pid, _team.partner = os.getpid(), max(ids - {threading.get_native_id()}, default=None)
    return _team.partner


def _place(size: int) -> None:
    """On a machine of two CPUs, keep a team of two apart.

    Beside a busy process Linux puts both on one CPU, where each spins away the other's time.
    Larger teams stay free: OpenMP restarts their threads, which would inherit the caller's CPU.
    """
    if not hasattr(os, "sched_setaffinity"):
        return
    cpus = _team.free_cpus or os.sched_getaffinity(0)
    apart = size == len(cpus) == 2
    if apart != bool(_team.free_cpus) and (partner := _partner()):
        for thread, cpu in zip((0, partner), sorted(cpus), strict=True):
            with suppress(OSError):  # a sandbox may forbid it, and it only saves time
                os.sched_setaffinity(thread, {cpu} if apart else cpus)
        _team.free_cpus = cpus if apart else None


def _resize(size: int) -> None:
    # Setting it drops oneDNN's caches, but it must be set once: MKL may otherwise use fewer.
    if not size == _team.size == torch.get_num_threads():
        torch.set_num_threads(size)
        _team.size = size


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """Compute repeatably, on exactly `threads` threads: their number changes the last bits."""
    size, was_apart = torch.get_num_threads(), bool(_team.free_cpus)
    deterministic, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        _resize(threads)
        _place(threads)
        yield
    finally:
        _resize(size)
        _place(size if was_apart else 1)
        torch.backends.cudnn.deterministic = deterministic

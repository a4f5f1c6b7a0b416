"""What a run changes in its process, for as long as it lasts."""

import atexit
import ctypes
import gc
import logging
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# Read when torch is imported. Idle OpenMP threads spin long enough to catch the next operator,
# then sleep. Spinning for longer, the default, makes a round many times slower beside one busy
# process.
BRIEF_SPINNING = {"GOMP_SPINCOUNT": "10000"}
NO_TELEMETRY = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBCS_OWN_MOST = 1 << 25  # bytes of a block that it comes to take from the heap by itself


def unless_chosen(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that the user has not set."""
    return {name: value for name, value in variables.items() if name not in os.environ}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def flower_logging_from(least: int) -> Iterator[None]:
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(max(least, level))
    try:
        yield
    finally:
        logger.setLevel(level)


def _tune_glibc(*choices: tuple[int, int]) -> None:
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        for choice in choices:
            ctypes.CDLL(None).mallopt(*choice)


def keep_freed_memory() -> None:
    """Otherwise each step hands its activations back to the kernel and faults them in again."""
    blocks = ((_M_MMAP_THRESHOLD, size) for size in (_GLIBCS_OWN_MOST, 1 << 26))  # if it will
    _tune_glibc(*blocks, (_M_TRIM_THRESHOLD, 1 << 30))


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """glibc cannot be made to adapt again, so it is left with the values at which that ends."""
    keep_freed_memory()
    try:
        yield
    finally:
        _tune_glibc(
            (_M_MMAP_THRESHOLD, _GLIBCS_OWN_MOST), (_M_TRIM_THRESHOLD, 2 * _GLIBCS_OWN_MOST)
        )


def take_over_process() -> None:
    """For a command, whose process is its own."""
    os.environ.update(unless_chosen(BRIEF_SPINNING | NO_TELEMETRY))
    atexit.register(gc.freeze)  # or Python walks all of torch's objects as it exits
    keep_freed_memory()
    _tune_glibc((_M_ARENA_MAX, 1))

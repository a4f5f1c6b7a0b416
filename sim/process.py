"""Settings of the process that must be made before torch, Flower and Ray are imported."""

import ctypes
import os
import platform

ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Idle OpenMP threads spin long enough to catch the next operator, then sleep. Spinning for
    # longer, the default, makes a round many times slower beside one busy process.
    "GOMP_SPINCOUNT": "10000",
    # Ray would run its workers at a low priority, and hide the GPU from those that reserve none.
    "RAY_worker_niceness": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def prepare_process() -> None:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        # Otherwise each step hands its activations back to the kernel and faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 25)  # the most that older releases of glibc accept
        mallopt(_M_MMAP_THRESHOLD, 1 << 26)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_ARENA_MAX, 1)

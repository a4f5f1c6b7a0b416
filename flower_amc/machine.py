"""What this machine offers: cores, memory and a device to compute on."""

import functools
from collections.abc import Callable
from pathlib import Path

import joblib
import psutil
import torch

from flower_amc.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def core_count() -> int:
    """Physical cores that this process may use, within any container's quota."""
    return min(joblib.cpu_count(), joblib.cpu_count(only_physical_cores=True))


def memory_bytes() -> int:
    total = psutil.virtual_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def require_memory(
    needed_bytes: float, what: str, remedy: str, device: torch.device | None = None
) -> None:
    """Refuse work that cannot fit, before it is tried."""
    sizes = {"machine": memory_bytes()}
    if device and device.type == "cuda":
        sizes["GPU"] = torch.cuda.get_device_properties(device).total_memory
    for owner, size in sizes.items():
        if needed_bytes > (limit := 0.8 * size):
            raise InputError(
                f"{what} would need about {needed_bytes / 1e9:,.1f} GB of memory; the limit here "
                f"is {limit / 1e9:,.1f} GB (80 % of the {owner}'s). {remedy}"
            )


@functools.cache
def pick_device(setting: str) -> torch.device:
    there: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    if setting == "auto":
        return torch.device(next((name for name, is_here in there.items() if is_here()), "cpu"))
    if setting in there and not there[setting]():
        raise InputError(f"device is '{setting}', but PyTorch sees none here. Use device=auto.")
    return torch.device(setting)

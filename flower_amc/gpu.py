"""Working on a GPU without waiting for it. On the host, none of this does anything."""

import itertools
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """CUDA copies an upload aside before it returns. Apple's GPU would read it later."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type != "mps")


def all_moved(value: Any, device: torch.device) -> Any:
    """The tensors in any containers. A scalar on the host suits every device, and stays."""
    if device.type == "cpu":
        return value
    if isinstance(value, Tensor):
        is_too_wide = device.type == "mps" and value.dtype in (torch.float64, torch.complex128)
        return moved(value, device) if value.dim() and not is_too_wide else value
    if isinstance(value, Mapping):
        there = {key: all_moved(each, device) for key, each in value.items()}
        return value if all(map(operator.is_, there.values(), value.values())) else there
    if type(value) in (list, tuple):
        return type(value)(all_moved(each, device) for each in value)
    return value


def in_double(tensor: Tensor) -> Tensor:
    """Apple's GPU has no such type."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


class Later:
    """Floats that a GPU may not have computed yet. A single one is a float to any code."""

    def __init__(self, tensor: Tensor) -> None:
        self._held: Any = tensor.detach().float()

    @property
    def values(self) -> list[float]:
        fetch([self])
        return self._held

    def __float__(self) -> float:
        (value,) = self.values
        return value


def _as_a_float(name: str) -> Any:
    return lambda self, *others: getattr(float(self), name)(*map(now, others))


_BOTH_WAYS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_ONE_WAY = ("neg", "abs", "lt", "le", "gt", "ge", "eq", "ne", "hash", "bool", "int", "round")
for _name in (*_BOTH_WAYS, *(f"r{each}" for each in _BOTH_WAYS), *_ONE_WAY, "format", "repr"):
    setattr(Later, f"__{_name}__", _as_a_float(f"__{_name}__"))
numbers.Real.register(Later)


def later(scalar: Tensor) -> Any:
    return scalar.item() if scalar.is_cpu else Later(scalar)


def now(value: Any) -> Any:
    """A plain value, or a list of them, with floats in place of any Later."""
    if isinstance(value, list):
        fetch(value)
        return list(map(now, value))
    return float(value) if isinstance(value, Later) else value


def fetch(values: Iterable[Any]) -> None:
    """One wait for every Later among them."""
    unread = {id(v): v for v in values if isinstance(v, Later) and isinstance(v._held, Tensor)}
    if unread:
        arrived = iter(torch.cat([each._held.flatten() for each in unread.values()]).tolist())
        for each in unread.values():
            each._held = list(itertools.islice(arrived, each._held.numel()))


def floats_of(values: Iterable[Later | float]) -> list[float]:
    fetch(values := list(values))
    return [x for each in values for x in (each.values if isinstance(each, Later) else [each])]

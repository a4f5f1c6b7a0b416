"""Where a map is smaller than its kernel, oneDNN 3.12 can get the weights' gradient wrong in bf16.

It can also hang there, or corrupt the heap.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CONVOLUTIONS = {torch.conv1d, torch.conv2d, torch.conv3d}


def _convolved(convolve: Any, input: Tensor, weight: Tensor, *rest: Any, **more: Any) -> Any:
    sides = zip(reversed(input.shape), reversed(weight.shape[2:]), strict=False)
    if not torch.is_grad_enabled() or all(side >= taps for side, taps in sides):
        return convolve(input, weight, *rest, **more)
    with torch.autocast("cpu", enabled=False):
        return convolve(input.float(), weight.float(), *rest, **more)


class _SmallMapsInFp32(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _CONVOLUTIONS:
            return _convolved(func, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


@contextmanager
def autocast(device: str, bf16: bool) -> Iterator[None]:
    """torch's own, but that a CPU trains such convolutions in fp32, whichever model has them."""
    guard = _SmallMapsInFp32() if bf16 and device == "cpu" else nullcontext()
    with torch.autocast(device, torch.bfloat16, bf16, cache_enabled=False), guard:
        yield

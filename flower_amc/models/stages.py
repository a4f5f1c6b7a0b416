"""ResNet's stages. Each trains in the memory layout that a CPU is quickest in for its maps.

A layout changes the values only by rounding. A stage takes and gives ordinary tensors.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from flower_amc.models.volumes import Conv, Norm, Regroup

_BLOCK = 16  # channels in an AVX-512 register
_INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
_WIDEST_VOLUME = 16 if _INSTRUCTIONS == "AVX512" else 8  # of a stage's input

_first_order_only = ContextVar("first_order_only", default=False)


@contextmanager
def first_order_only() -> Iterator[None]:
    """Promise that no gradient of these passes is differentiated, which the blocked layout bars."""
    token = _first_order_only.set(True)
    try:
        yield
    finally:
        _first_order_only.reset(token)


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


_IN_ANY_LAYOUT = {Conv, Norm, Residual, nn.Sequential, nn.ReLU, nn.MaxPool2d, nn.Identity}


def _takes_any_layout(layer: Any) -> bool:
    """False once a plug-in has swapped, frozen or hooked a layer: it expects ordinary maps."""
    return (
        type(layer) in _IN_ANY_LAYOUT
        and layer.training
        and vars(layer).get("track_running_stats", True)
        and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
        and all(map(_takes_any_layout, layer._modules.values()))
    )


def _trains_on_onednn(stage: nn.Module, maps: torch.Tensor) -> bool:
    return (
        maps.is_cpu
        and _INSTRUCTIONS.startswith("AVX")
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
        and all(map(_takes_any_layout, stage._modules.values()))
    )


@torch.no_grad()
def _norms_are_finite(stage: nn.Module) -> bool:
    norms: Any = [layer for layer in stage.modules() if type(layer) is Norm]
    values = [each for norm in norms for each in (norm.weight, norm.bias, norm.running_var)]
    return math.isfinite(torch.cat(values).sum()) if values else True


class LargeMaps(nn.Sequential):
    """In oneDNN's blocked layout, where normalising and pooling take a third of torch's time."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if (
            _INSTRUCTIONS == "AVX512"  # with AVX2, the stem's blocked kernel is far slower
            and _first_order_only.get()
            and _trains_on_onednn(self, input)
            and input.dtype == torch.float32
            and len(next(self.parameters(), ())) % _BLOCK == 0
        ):
            outputs = super().forward(input.to_mkldnn()).to_dense()
            # oneDNN's ReLU turns NaN into 0, which would hide a diverged run from the loss.
            return outputs if _norms_are_finite(self) else outputs * torch.nan
        return super().forward(input)


class SmallMaps(nn.Sequential):
    """As two volumes, where that pays."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        count, _, _, side = input.shape
        if _trains_on_onednn(self, input) and side <= _WIDEST_VOLUME and count % 2 == 0:
            return Regroup.apply(super().forward(Regroup.apply(input)))
        if self.training:  # whatever the stage before gave, so that a cut changes no bit
            input = input.contiguous(memory_format=torch.channels_last)
        return super().forward(input)

"""ResNet's stages. Each trains in the memory layout that a CPU is quickest in for its maps.

A layout changes the values only by rounding. A stage takes and gives ordinary tensors.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import torch
from torch import nn

from flower_amc.models.volumes import Conv, Norm, Regroup
from flower_amc.models.weights import norms_of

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


class StemPool(nn.MaxPool2d):
    """The one pooling layer, which is known to stand where its layout suits it."""


_OWN_LAYERS = {Conv, Norm, Residual, StemPool, nn.Sequential, nn.ReLU, nn.Identity}


def _layers_for_onednn(stage: nn.Sequential, maps: torch.Tensor) -> list[Any]:
    """The stage's layers if they can train in a layout of ours, and none otherwise."""
    if not (
        maps.is_cpu
        and _INSTRUCTIONS.startswith("AVX")
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        # In bf16, oneDNN 3.12 gets the weights' gradient of 2×2 volumes wrong.
        and not torch.is_autocast_enabled("cpu")
        and not nn.modules.module._has_any_global_hook()
    ):
        return []
    layers: list[Any] = list(stage)
    for layer in layers:  # `modules()` would take a hundredth of a step
        # A layer that a plug-in has changed, frozen or hooked expects ordinary maps.
        if (
            type(layer) not in _OWN_LAYERS
            or not (layer.trains_as_built if type(layer) in (Conv, Norm) else layer.training)
            or layer._forward_hooks
            or layer._forward_pre_hooks
            or layer._backward_hooks
            or layer._backward_pre_hooks
        ):
            return []
        layers += layer._modules.values()
    return layers


class LargeMaps(nn.Sequential):
    """In oneDNN's blocked layout, where it normalises and pools quicker than torch."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (
            _INSTRUCTIONS == "AVX512"  # with AVX2, the stem's blocked kernel is far slower
            and _first_order_only.get()
            and input.dtype == torch.float32
            and (norms := [n for n in _layers_for_onednn(self, input) if type(n) is Norm])
            and norms[0].num_features % _BLOCK == 0
        ):
            return super().forward(input)
        outputs = super().forward(input.to_mkldnn()).to_dense()
        # oneDNN's ReLU turns NaN into 0, which would hide a diverged run from the loss.
        with torch.no_grad():
            total = torch.cat([each for norm in norms for each in norm.tensors()]).sum()
        return outputs if math.isfinite(total) else outputs * torch.nan


class SmallMaps(nn.Sequential):
    """As two volumes, where that pays."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        count, _, _, side = input.shape
        fits = side <= _WIDEST_VOLUME and count % 2 == 0
        if fits and _layers_for_onednn(self, input):
            return Regroup.apply(super().forward(Regroup.apply(input)))
        if self.training:  # whatever the stage before gave, so that a cut changes no bit
            input = input.contiguous(memory_format=torch.channels_last)
        return super().forward(input)


def before_and_from_batchnorm(stages: nn.Module) -> tuple[nn.Sequential, nn.Sequential]:
    """The same layers in two sequences. A block that is no plain sequence stays whole."""
    front, rest = list[nn.Module](), [stages]
    while rest:
        if type(rest[0]) in (nn.Sequential, LargeMaps, SmallMaps) and (
            not front or norms_of(rest[0])
        ):
            rest[:1] = list(cast(nn.Sequential, rest[0]))
        elif norms_of(rest[0]):
            break
        else:
            front.append(rest.pop(0))
    return nn.Sequential(*front), nn.Sequential(*rest)

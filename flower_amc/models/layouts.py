"""A step that makes ResNet's stages quicker on a CPU. The model is the same without it.

Its layers stay torch's own. A stage takes and gives ordinary tensors, and in between works in the
memory layout that is quickest for its maps, which changes the values only by rounding.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from flower_amc.models import volumes
from flower_amc.models.heap_guard import Projection
from flower_amc.models.resnet import Residual
from flower_amc.models.winograd import TILE, Winograd

_BLOCK = 16  # channels in an AVX-512 register
_INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
_WIDEST_VOLUME = 16 if _INSTRUCTIONS == "AVX512" else 8  # of a stage's input
_CONVOLUTIONS = nn.Conv2d, Projection

in_one_plain_pass = ContextVar("in_one_plain_pass", default=False)


@contextmanager
def one_plain_pass() -> Iterator[None]:
    """Promise that a pass has at most one backward pass, whose gradients nobody differentiates."""
    token = in_one_plain_pass.set(True)
    try:
        yield
    finally:
        in_one_plain_pass.reset(token)


def with_layouts(model: nn.Sequential) -> None:
    for stage in model:
        if type(stage) is nn.Sequential and any(type(layer) is Residual for layer in stage):
            stage.__class__ = LaidOut


def _is_as_built(layer: Any) -> bool:
    """A layer that a plug-in has changed, pruned or hooked expects ordinary maps."""
    kind, own = type(layer), layer._parameters
    if layer._forward_hooks or layer._forward_pre_hooks:
        return False
    if layer._backward_hooks or layer._backward_pre_hooks or "forward" in vars(layer):
        return False
    if kind in _CONVOLUTIONS:
        (side, _), (stride, _) = layer.kernel_size, layer.stride
        found = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
        built = (side, side), (stride, stride), (side // 2, side // 2), (1, 1), 1
        return found == built and layer.padding_mode == "zeros" and own.get("bias", 0) is None
    if kind is nn.BatchNorm2d:
        return bool(layer.affine and layer.track_running_stats and layer.momentum)
    if kind is nn.MaxPool2d:
        return (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (3, 2, 1, 1)
    return kind in (Residual, nn.Sequential, nn.ReLU, nn.Identity)


def _tensors(norm: Any) -> tuple[Any, Any, Any, Any]:
    """Scale, shift, mean and variance, without Module's slow look-up of each."""
    own, buffers = norm._parameters, norm._buffers
    return own["weight"], own["bias"], buffers["running_mean"], buffers["running_var"]


def _trained(layer: Any, x: Tensor, convolve: Callable[[Any, Tensor], Tensor]) -> Tensor:
    kind = type(layer)
    if kind is nn.BatchNorm2d:  # it takes volumes too; nothing reads its count of batches
        return torch.batch_norm(x, *_tensors(layer), True, layer.momentum, layer.eps, False)
    if kind in _CONVOLUTIONS:
        return convolve(layer, x)
    if kind is Residual:
        outputs = _trained(layer.body, x, convolve)
        return outputs.add_(_trained(layer.shortcut, x, convolve)).relu_()
    if not isinstance(layer, nn.Sequential | list):
        return layer.forward(x)
    for inner in layer:
        x = _trained(inner, x, convolve)
    return x


def _scored(layer: Any, x: Tensor) -> Tensor:
    """Each BatchNorm is folded into the convolution before it, where that is the smaller."""
    if type(layer) is Residual:
        return _scored(layer.body, x).add_(_scored(layer.shortcut, x)).relu_()
    if not isinstance(layer, nn.Sequential):
        return layer.forward(x)
    rest: list[Any] = list(layer)
    while rest:
        first, folds = rest.pop(0), bool(rest) and type(rest[0]) is nn.BatchNorm2d
        if folds and type(first) in _CONVOLUTIONS and first.weight.numel() < x.numel():
            scale, shift, mean, variance = _tensors(norm := rest.pop(0))
            scale = scale * (variance + norm.eps).rsqrt()
            weight, bias = first.weight * scale.view(-1, 1, 1, 1), shift - mean * scale
            x = nn.functional.conv2d(x, weight, bias, first.stride, first.padding)
        else:
            x = _scored(first, x)
    return x


def _as_it_is(layer: nn.Module, maps: Tensor) -> Tensor:
    return layer.forward(maps)


def _winograd_pays(channels: int) -> bool:
    """With AVX-512, MKL's products can be far slower than oneDNN's convolutions."""
    few_threads = torch.get_num_threads() <= 2  # its products are small to share out
    return (
        _INSTRUCTIONS == "AVX2"
        and channels >= 64
        and few_threads
        and torch.backends.mkl.is_available()
    )


def _by_winograd(layer: nn.Conv2d, values: Tensor) -> Tensor:
    height, width = values.shape[2:4]
    fits = height == width and (width == 2 or width % TILE == 0)
    if fits and (layer.kernel_size, layer.stride) == ((3, 3), (1, 1)):
        return Winograd.apply(values, layer.weight)
    return volumes.convolved(layer, values)


class LaidOut(nn.Sequential):
    def _own_layers(self, maps: Tensor) -> list[Any]:
        """None unless all can work in a layout of ours."""
        if not (
            maps.is_cpu
            and maps.dim() == 4
            and _INSTRUCTIONS.startswith("AVX")
            and torch.backends.mkldnn.is_available()
            and torch.backends.mkldnn.enabled
            and (_INSTRUCTIONS == "AVX512" or not torch.is_autocast_enabled("cpu"))
            and not torch.compiler.is_compiling()
            and not nn.modules.module._has_any_global_hook()
        ):
            return []
        layers: list[Any] = list(self)
        for layer in layers:  # `modules()` would take a hundredth of a step
            if layer.training != self.training or not _is_as_built(layer):
                return []
            layers += layer._modules.values()
        return layers

    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.dim() == 4:  # whatever came before, so that a cut changes no bit
            input = input.contiguous(memory_format=torch.channels_last)
        layers = self._own_layers(input)
        if not layers or (torch.is_grad_enabled() and not self.training):
            return super().forward(input)
        if not self.training:
            return _scored(self, input)
        norms = [layer for layer in layers if type(layer) is nn.BatchNorm2d]
        is_fp32 = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        is_plain = in_one_plain_pass.get() and is_fp32 and bool(norms)
        pools = [layer for layer in layers if type(layer) is nn.MaxPool2d]
        # With AVX2, the stem's blocked kernel is far slower.
        if pools and is_plain and _INSTRUCTIONS == "AVX512" and norms[0].num_features % _BLOCK == 0:
            return self._blocked(input, norms)
        stem = list(itertools.takewhile(lambda layer: type(layer) is not Residual, self))
        maps, blocks = _trained(stem, input, _as_it_is), list(self)[len(stem) :]
        by_winograd = is_plain and _winograd_pays(norms[-1].num_features)
        is_small = not stem and maps.shape[-1] <= _WIDEST_VOLUME
        if len(maps) % 2 or not (by_winograd or is_small) or not set(pools) <= set(stem):
            return _trained(blocks, maps, _as_it_is)
        convolve = _by_winograd if by_winograd else volumes.convolved
        return volumes.Regroup.apply(_trained(blocks, volumes.Regroup.apply(maps), convolve))

    def _blocked(self, maps: Tensor, norms: list[Any]) -> Tensor:
        """In oneDNN's own layout, where it normalises and pools quicker than torch."""
        outputs = _trained(self, maps.to_mkldnn(), _as_it_is).to_dense()
        # oneDNN's ReLU turns NaN into 0, which would hide a diverged run from the loss.
        with torch.no_grad():
            total = torch.cat([each for norm in norms for each in _tensors(norm)]).sum()
        return outputs if math.isfinite(total) else outputs * torch.nan

"""Small maps as volumes whose rows run across the batch.

oneDNN convolves along rows. Those of a 2×2 or 4×4 map are short, and many taps multiply padding.
In a volume the same sums have long rows, and a tap that meets only padding is skipped.
"""

from typing import Any

import torch
from torch import nn

_PADDING = 1, 1, 0
# Times the map's side. In narrower layers oneDNN's own gradient of the weights is as quick.
_LEAST_CHANNELS = 64


def _regrouped(values: torch.Tensor) -> torch.Tensor:
    if values.dim() == 5:
        return values.permute(0, 4, 2, 3, 1).contiguous().flatten(0, 1).permute(0, 3, 1, 2)
    halves = values.unflatten(0, (2, -1)).permute(0, 2, 3, 4, 1)
    return halves.contiguous(memory_format=torch.channels_last_3d)


def _deepened(kernels: torch.Tensor) -> torch.Tensor:
    """With a last axis whose stride leaves them channels-last, or torch would copy them."""
    return kernels.permute(0, 2, 3, 1).unsqueeze(3).permute(0, 4, 1, 2, 3)


class Regroup(torch.autograd.Function):
    """Maps (N, C, H, W) as volumes (2, C, H, W, N/2), and back. Gradients stay channels-last too.

    There are two volumes, as torch would keep a single small one from oneDNN.
    """

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor) -> torch.Tensor:
        return _regrouped(values).detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return _regrouped(gradient)


class _Same3x3(torch.autograd.Function):
    """At stride 1, the weights' gradient is a convolution too, with the batch as its channels."""

    @staticmethod
    def forward(ctx: Any, volumes: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(volumes, weight)
        return nn.functional.conv3d(volumes, _deepened(weight), padding=_PADDING)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        volumes, weight = ctx.saved_tensors
        ones, wanted = (1, 1, 1), (True, False, False)
        by_volumes, _, _ = torch.ops.aten.convolution_backward(
            gradient, volumes, _deepened(weight), None, ones, _PADDING, ones, False, [0], 1, wanted
        )
        maps, kernels = (_regrouped(x).flip(2, 3).transpose(0, 1) for x in (gradient, volumes))
        by_weight = nn.functional.conv3d(_regrouped(maps), _deepened(kernels), padding=_PADDING)
        return by_volumes, _regrouped(by_weight)


def convolved(layer: nn.Conv2d, volumes: torch.Tensor) -> torch.Tensor:
    """By a square kernel without a bias, padded so that only the stride changes the size."""
    side, stride, outputs = layer.kernel_size[0], layer.stride[0], layer.out_channels
    weight, by_ours = layer.weight, outputs >= _LEAST_CHANNELS * volumes.shape[2]
    if torch.is_autocast_enabled("cpu"):  # which reaches no backward pass of ours
        volumes, weight = (each.to(torch.get_autocast_dtype("cpu")) for each in (volumes, weight))
        by_ours = volumes.shape[2] < side  # where oneDNN's own gradient is wrong
    if by_ours and (side, stride, outputs % 2) == (3, 1, 0):
        return _Same3x3.apply(volumes, weight)
    strides, padding = (stride, stride, 1), (side // 2, side // 2, 0)
    return nn.functional.conv3d(volumes, _deepened(weight), None, strides, padding)

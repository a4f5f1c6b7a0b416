"""3×3 convolution for outputs of 2×2, where most taps of the usual kind multiply padding."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

# Below this width the usual kernel is as fast.
_LEAST_CHANNELS = 256


def _products(size: int, stride: int, channels: int) -> Iterator[tuple[Any, Any, Any]]:
    """Indices (output, input, weight) of each product: a kernel row's taps that meet the map."""
    spans = [
        (at, max(0, at * stride - 1), min(size, at * stride + 2), 1 - at * stride)
        for at in range((size - 1) // stride + 1)
    ]
    every = slice(None)
    for row, top, bottom, row_shift in spans:
        for column, left, right, shift in spans:
            inputs = slice(left * channels, right * channels)
            taps = slice((left + shift) * channels, (right + shift) * channels)
            for line in range(top, bottom):
                yield (every, row, column), (every, line, inputs), (every, line + row_shift, taps)


def _rows(maps: torch.Tensor) -> torch.Tensor:
    """(N, C, H, W) as (N, H, W·C), which costs no copy in channels-last memory."""
    return maps.permute(0, 2, 3, 1).contiguous().flatten(2)


def _maps(rows: torch.Tensor, channels: int) -> torch.Tensor:
    return rows.unflatten(2, (-1, channels)).permute(0, 3, 1, 2)


class TapProducts(torch.autograd.Function):
    """conv2d(maps, weight, stride, padding=1) on square maps, as matrix products."""

    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor, weight: torch.Tensor, stride: int) -> torch.Tensor:
        count, channels, size, _ = maps.shape
        x, w = _rows(maps), _rows(weight)
        ctx.save_for_backward(x, w)
        ctx.geometry = size, stride, channels
        side = (size - 1) // stride + 1
        y = maps.new_zeros(count, side, side, len(weight))
        for output, inputs, taps in _products(*ctx.geometry):
            y[output].addmm_(x[inputs], w[taps].T)
        return y.permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        x, w = ctx.saved_tensors
        dy = gradient.permute(0, 2, 3, 1).contiguous()
        dx, dw = torch.zeros_like(x), torch.zeros_like(w)
        for output, inputs, taps in _products(*ctx.geometry):
            dx[inputs].addmm_(dy[output], w[taps])
            dw[taps].addmm_(dy[output].T, x[inputs])
        channels = ctx.geometry[2]
        return _maps(dx, channels), _maps(dw, channels), None


class Conv3x3(nn.Conv2d):
    """The standard layer and weights, with the quicker arithmetic where it trains faster."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1, bias=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if (
            self.training
            and self.out_channels >= _LEAST_CHANNELS
            and input.is_cpu
            and input.shape[2] == input.shape[3] <= 2 * self.stride[0]
            and not torch.is_autocast_enabled("cpu")
        ):
            return TapProducts.apply(input, self.weight, self.stride[0])
        return super().forward(input)

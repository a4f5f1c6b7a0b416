"""Small maps as volumes whose rows run across the batch, and layers that take either form.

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
        return nn.functional.conv3d(volumes, weight[..., None], padding=_PADDING)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        volumes, weight = ctx.saved_tensors
        ones, wanted = (1, 1, 1), (True, False, False)
        by_volumes, _, _ = torch.ops.aten.convolution_backward(
            gradient, volumes, weight[..., None], None, ones, _PADDING, ones, False, [0], 1, wanted
        )
        maps, kernels = (_regrouped(x).flip(2, 3).transpose(0, 1) for x in (gradient, volumes))
        by_weight = nn.functional.conv3d(_regrouped(maps), kernels[..., None], padding=_PADDING)
        return by_volumes, _regrouped(by_weight)


class Conv(nn.Conv2d):
    """Without a bias, and padded so that only the stride changes the size."""

    def __init__(self, inputs: int, outputs: int, side: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, side, stride, padding=side // 2, bias=False)
        self._built = self._geometry()

    def _geometry(self) -> tuple:
        biased = self._parameters.get("bias", ()) is not None
        return self.stride, self.padding, self.padding_mode, self.dilation, self.groups, biased

    @property
    def trains_as_built(self) -> bool:
        return self.training and self._geometry() == self._built

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        side, stride, outputs = self.kernel_size[0], self.stride[0], self.out_channels
        if input.dim() < 5:
            # Gradients also pass through a layer that a plug-in has put in eval mode.
            trains = self.training or (input.requires_grad and not torch.compiler.is_exporting())
            if side == 1 and input.is_cpu and trains and self._geometry() == self._built:
                # Left to stride through few channels itself, oneDNN 3.12 corrupts the heap.
                return nn.functional.conv2d(input[..., ::stride, ::stride], self.weight)
            return super().forward(input)
        wide = outputs >= _LEAST_CHANNELS * input.shape[2] and outputs % 2 == 0
        if wide and (side, stride) == (3, 1):
            return _Same3x3.apply(input, self.weight)
        strides, padding = (stride, stride, 1), (side // 2, side // 2, 0)
        return nn.functional.conv3d(input, self.weight[..., None], None, strides, padding)


class Norm(nn.BatchNorm2d):
    """A channel's statistics do not depend on how its values are arranged."""

    @property
    def trains_as_built(self) -> bool:
        own = self._parameters  # pruning and parametrising take a tensor out of these
        return self.training and self.track_running_stats and "weight" in own and "bias" in own

    def tensors(self) -> tuple[Any, Any, Any, Any]:
        """Scale, shift, mean and variance, without Module's slow look-up of each."""
        own, buffers = self._parameters, self._buffers
        return own["weight"], own["bias"], buffers["running_mean"], buffers["running_var"]

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (input.is_cpu and self.trains_as_built and self.momentum):
            return super().forward(input)
        # With a momentum, nothing reads the count of batches that torch's layer keeps.
        return torch.batch_norm(input, *self.tensors(), True, self.momentum, self.eps, False)

    def _check_input_dim(self, input: torch.Tensor) -> None:
        pass

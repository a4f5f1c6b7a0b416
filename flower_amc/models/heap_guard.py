"""Left to stride a 1×1 kernel through few channels itself, oneDNN 3.12 corrupts the heap."""

import torch
from torch import nn


def _only_skips(layer: nn.Conv2d) -> bool:
    return (layer.kernel_size, layer.padding) == ((1, 1), (0, 0)) and layer.stride != (1, 1)


class Projection(nn.Conv2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # Gradients also pass through a layer that a plug-in has put in eval mode.
        has_gradient = torch.is_grad_enabled() and (
            input.requires_grad or self.weight.requires_grad
        )
        trains = self.training or (has_gradient and not torch.compiler.is_exporting())
        if not (input.is_cpu and trains and _only_skips(self)):
            return super().forward(input)
        kept = input[..., :: self.stride[0], :: self.stride[1]]
        return nn.functional.conv2d(kept, self.weight, self.bias, groups=self.groups)


def with_heap_guard(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and _only_skips(layer):
            layer.__class__ = Projection

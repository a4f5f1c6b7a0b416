"""ResNet's stages. Each trains in the memory layout that a CPU is quickest in for its maps.

A layout changes the values only by rounding. A stage takes and gives ordinary tensors.
"""

import torch
from torch import nn

from flower_amc.models.volumes import Conv, Norm, as_maps, as_volumes

_BLOCK = 16  # channels in an AVX-512 register
_INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


_IN_ANY_LAYOUT = {Conv, Norm, Residual, nn.Sequential, nn.ReLU, nn.MaxPool2d, nn.Identity}


def _takes_any_layout(layer: nn.Module) -> bool:
    """False once a plug-in has swapped, frozen or hooked a layer: it expects ordinary maps."""
    return (
        type(layer) in _IN_ANY_LAYOUT
        and layer.training
        and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
        and all(map(_takes_any_layout, layer.children()))
    )


def _trains_on_onednn(stage: nn.Module, maps: torch.Tensor) -> bool:
    return (
        maps.is_cpu
        and _INSTRUCTIONS.startswith("AVX")
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and not torch.is_autocast_enabled("cpu")
        and all(map(_takes_any_layout, stage.children()))
    )


class LargeMaps(nn.Sequential):
    """In oneDNN's blocked layout, where normalising and pooling take a third of torch's time."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if (
            _INSTRUCTIONS == "AVX512"  # with AVX2, the stem's blocked kernel is far slower
            and _trains_on_onednn(self, input)
            and input.dtype == torch.float32
            and len(next(self.parameters(), ())) % _BLOCK == 0
        ):
            return super().forward(input.to_mkldnn()).to_dense()
        return super().forward(input)


class MediumMaps(nn.Sequential):
    """Channels-last, laid out once for both branches and both passes."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.training:
            input = input.contiguous(memory_format=torch.channels_last)
        return super().forward(input)


class SmallMaps(nn.Sequential):
    """As two volumes."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if len(input) % 2 == 0 and _trains_on_onednn(self, input):
            return as_maps(super().forward(as_volumes(input)))
        return super().forward(input)

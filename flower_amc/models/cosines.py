"""Fixed features of a frame's constellation, and a linear classifier."""

import math

import torch
from torch import nn

_FREQUENCY = 4.0  # radians a unit of RMS: the scale of a constellation's points


class MeanCosines(nn.Module):
    """A frame's means of random cosines of (|I|, |Q|), less those of noise, at about unit size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(_FREQUENCY * torch.randn(2, width))
        self.phases = nn.Buffer(2 * math.pi * torch.rand(width))
        self.centre = nn.Buffer(self._means(torch.randn(1, 2, 20_000) * 0.5**0.5)[0])

    def _means(self, x: torch.Tensor) -> torch.Tensor:
        return (x.abs().transpose(1, 2) @ self.frequencies + self.phases).cos().mean(1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 10 * (self._means(x) - self.centre)


def cosines(classes: int, width: int) -> list[nn.Module]:
    return [MeanCosines(width), nn.Linear(width, classes)]

"""PET-CGDNN (Zhang, Luo, Xu and Luo, IEEE Communications Letters, 2021).

A learned phase is taken out of the frame; two convolutions, a GRU and a dense layer follow.
Its sizes are the published ones, so `model.width` does not apply.
"""

import torch
from torch import nn


class Derotate(nn.Module):
    """The parameter estimator and transformer: (N, 2, L) to (N, 1, 2, L)."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.phase = nn.Linear(2 * length, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        phase = self.phase(x.flatten(1))
        i, q, cos, sin = x[:, 0], x[:, 1], phase.cos(), phase.sin()
        return torch.stack([i * cos + q * sin, q * cos - i * sin], dim=1).unsqueeze(1)


class LastState(nn.Module):
    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.gru = nn.GRU(features, units, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.gru(x.squeeze(2).transpose(1, 2))[1][0]


def pet_cgdnn(classes: int, shape: tuple[int, ...]) -> list[nn.Module]:
    spatial = nn.Sequential(
        Derotate(shape[-1]),
        nn.Conv2d(1, 75, (2, 8)),
        nn.ReLU(),
        nn.Conv2d(75, 25, (1, 5)),
        nn.ReLU(),
    )
    return [spatial, LastState(25, 128), nn.Linear(128, classes)]

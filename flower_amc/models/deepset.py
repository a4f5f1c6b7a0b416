"""Models that treat a frame as a set of samples, and so sum it up in a few values."""

import torch
from torch import nn

_HIDDEN = 32


class Folded(nn.Module):
    """|I| and |Q|, centred. Constellations are symmetric, so every unit can serve one quadrant."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 2 * (x.abs() - 0.7)


class RotationFree(nn.Module):
    """Features that the carrier's phase leaves alone: |r(n)|, and r(n)·conj(r(n-1)) folded."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        i, q, i_before, q_before = x[:, 0, 1:], x[:, 1, 1:], x[:, 0, :-1], x[:, 1, :-1]
        magnitude = (i * i + q * q).sqrt()
        turn = i * i_before + q * q_before, q * i_before - i * q_before
        return torch.stack([4 * (magnitude - 1), turn[0].abs() - 0.6, turn[1].abs() - 0.6], dim=1)


class SetMean(nn.Module):
    """One layer applied to each sample, then the mean: (N, features, L) to (N, hidden)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.layer = nn.Linear(features, _HIDDEN)
        with torch.no_grad():  # bends the units at the scale of a constellation's points
            self.layer.weight.mul_(4)
            self.layer.bias.mul_(4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # With the samples last, a step takes half the time of `self.layer` on their transpose.
        weight, bias = self.layer.weight.expand(x.shape[0], -1, -1), self.layer.bias[:, None]
        return nn.functional.silu(torch.baddbmm(bias, weight, x)).sum(2) / x.shape[2]


def _stages(front: nn.Module, features: int, classes: int, width: int) -> list[nn.Module]:
    client = nn.Sequential(
        front,
        SetMean(features),
        nn.BatchNorm1d(_HIDDEN, eps=1e-8, affine=False),  # means of many samples differ little
        nn.Linear(_HIDDEN, width),
        nn.Tanh(),  # spends the transmit power on close calls, not on frames that are plain
        nn.BatchNorm1d(width, affine=False),  # unit power, so training cannot learn to shout
    )
    return [client, nn.Sequential(nn.Linear(width, 64), nn.SiLU(), nn.Linear(64, classes))]


def deepset(classes: int, width: int) -> list[nn.Module]:
    return _stages(Folded(), 2, classes, width)


def deepset_invariant(classes: int, width: int) -> list[nn.Module]:
    return _stages(RotationFree(), 3, classes, width)

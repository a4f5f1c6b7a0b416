"""Models that treat a frame as a set of samples, and so sum it up in a few values."""

import torch
from torch import nn

_HIDDEN = 32


class SetMean(nn.Module):
    """One small network applied to each sample, then the mean: (N, features, L) to (N, width)."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.expand = nn.Linear(features, _HIDDEN)
        self.narrow = nn.Linear(_HIDDEN, width)
        with torch.no_grad():
            self.expand.weight.mul_(4)  # bends the units at the scale of a constellation's points

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = nn.functional.silu(self.expand(x.transpose(1, 2)))
        return nn.functional.silu(self.narrow(hidden)).mean(1)


class RotationFree(nn.Module):
    """Features that a carrier's phase leaves alone: |r(n)|, and r(n)·conj(r(n-1)) as I and Q."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        i, q, i_before, q_before = x[:, 0, 1:], x[:, 1, 1:], x[:, 0, :-1], x[:, 1, :-1]
        magnitude = (i * i + q * q).sqrt()
        turn = i * i_before + q * q_before, q * i_before - i * q_before
        return torch.stack([2 * (magnitude - 1), turn[0] / 2, turn[1] / 2], dim=1)


def _stages(front: list[nn.Module], classes: int, width: int) -> list[nn.Module]:
    # No learned scale: the values sent keep unit power, so training cannot learn to shout.
    client = nn.Sequential(*front, nn.BatchNorm1d(width, eps=1e-8, affine=False))
    return [client, nn.Sequential(nn.Linear(width, 64), nn.SiLU(), nn.Linear(64, classes))]


def deepset(classes: int, width: int) -> list[nn.Module]:
    return _stages([SetMean(2, width)], classes, width)


def deepset_invariant(classes: int, width: int) -> list[nn.Module]:
    return _stages([RotationFree(), SetMean(3, width)], classes, width)

"""Winograd's F(4×4, 3×3) on volumes: a quarter of the multiplications, all as matrix products.

It goes by one row of tiles at a time, so that what it transforms stays in the CPU's cache.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

TILE = 4
_POINTS = 0, 1, -1, 2, -0.5  # and infinity; they keep the error near 1e-6
_SPAN = TILE + 2


def _evaluation(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at the points."""
    finite = [[point**power for power in range(terms)] for point in _POINTS]
    return torch.tensor([*finite, [0] * (terms - 1) + [1]], dtype=torch.float64)


@functools.cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of inputs and of outputs, each by point, tile and place on a side; and of kernels."""
    if side == 2:  # a Toeplitz product, which needs three multiplications
        kernels = torch.tensor([[0.0, 1, 0], [1, -1, 0], [0, -1, 1]])
        inputs, outputs = torch.tensor([[[1.0, 1], [1, 0], [0, 1]], [[1, 1], [0, 1], [1, 0]]])
        return inputs[:, None], outputs[:, None], torch.kron(kernels, kernels)
    inputs, outputs = torch.zeros(2, _SPAN, side // TILE, side + 2, dtype=torch.float64)
    for tile, start in enumerate(range(0, side, TILE)):
        inputs[:, tile, start : start + _SPAN] = _evaluation(_SPAN).inverse().T
        outputs[:, tile, start + 1 : start + 1 + TILE] = _evaluation(TILE)
    inputs, outputs = (each[..., 1:-1].float().contiguous() for each in (inputs, outputs))
    return inputs, outputs, torch.kron(_evaluation(3), _evaluation(3)).float()


def _strips(volumes: Tensor, transform: Tensor, halo: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Each row of tiles in each volume, with the transform down its columns."""
    for volume in volumes.permute(0, 2, 3, 4, 1).flatten(2):
        for tile, start in enumerate(range(0, len(volume), TILE)):
            rows = slice(max(0, start - halo), start + TILE + halo)
            yield volume[rows], transform[:, tile, rows]


def _at_points(volumes: Tensor, transform: Tensor, halo: int) -> Iterator[Tensor]:
    """Each strip as (points², tiles · frames, channels)."""
    along = transform.flatten(0, 1).expand(span := len(transform), -1, -1)
    for strip, down in _strips(volumes, transform, halo):
        halfway = (down @ strip).view(span, along.shape[-1], -1)
        yield torch.bmm(along, halfway).view(span**2, -1, volumes.shape[1])


def _from_points(parts: Iterator[Tensor], total: Tensor, transform: Tensor, halo: int) -> Tensor:
    """The transpose of that. Where strips overlap, they are added to `total`."""
    along = transform.flatten(0, 1).T.expand(span := len(transform), -1, -1)
    for part, (strip, down) in zip(parts, _strips(total, transform, halo), strict=True):
        halfway = torch.bmm(along, part.view(span, along.shape[-1], -1))
        strip.addmm_(down.T, halfway.view(span, -1), beta=halo)
    return total


def _with_channels(like: Tensor, channels: int) -> Tensor:
    count, _, *sides = like.shape
    return like.new_empty(count, *sides, channels).permute(0, 4, 1, 2, 3)


class Winograd(torch.autograd.Function):
    """By a 3×3 kernel with padding, of square maps whose side is 2 or a multiple of TILE."""

    @staticmethod
    def forward(ctx: Any, volumes: Tensor, weight: Tensor) -> Tensor:
        of_inputs, of_outputs, of_kernels = _transforms(volumes.shape[2])
        taps = weight.permute(0, 2, 3, 1).flatten(1, 2)
        kernels = torch.bmm(of_kernels.expand(len(taps), -1, -1), taps).transpose(0, 1)
        kept = [kernels]

        def products() -> Iterator[Tensor]:
            for part in _at_points(volumes, of_inputs, 1):
                kept.append(part)
                yield torch.bmm(part, kernels.mT)

        outputs = _from_points(products(), _with_channels(volumes, len(taps)), of_outputs, 0)
        ctx.save_for_backward(*kept)
        return outputs.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        of_inputs, of_outputs, of_kernels = _transforms(gradient.shape[2])
        kernels, *parts = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last_3d)
        by_kernels = kernels.new_empty(kernels.shape)

        def products() -> Iterator[Tensor]:
            for at, part in enumerate(_at_points(gradient, of_outputs, 0)):
                by_kernels.baddbmm_(part.mT, parts[at], beta=min(at, 1))
                yield torch.bmm(part, kernels)

        _, outputs, inputs = kernels.shape
        by_volumes = _from_points(
            products(), _with_channels(gradient, inputs).zero_(), of_inputs, 1
        )
        by_taps = torch.bmm(of_kernels.T.expand(outputs, -1, -1), by_kernels.transpose(0, 1))
        return by_volumes, by_taps.view(outputs, 3, 3, inputs).permute(0, 3, 1, 2)

"""Codecs: from a tensor to what is really sent, and back."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flower_amc.gpu import moved
from flower_amc.randomness import generator
from flower_amc.settings import Hop, Section


class Code(NamedTuple):
    """All that the receiver gets. Its cost is counted from these parts, never reported by them."""

    values: Any = None  # floats: they take the hop's noise or rounding
    integers: Any = None  # intact, at the bits that their range needs
    positions: Any = None  # (frames, k) ascending indices into each flat frame: intact
    scales: Any = None  # a few floats or seeds: intact, as scale factors are


class Codec:
    """Subclass it. A tensor's first axis is frames; one that is no batch comes as one frame."""

    Options: type[Section] = Section  # its keys under `link.options.`

    def __init__(self, hop: Hop) -> None:
        self.hop = hop

    @cached_property
    def options(self) -> Any:
        return self.Options.picked(self.hop.options)

    def encode(self, tensor: Tensor, rng: np.random.Generator) -> Code:
        raise NotImplementedError

    def decode(self, code: Code, shape: torch.Size) -> Tensor:
        """Any tensor of that many elements. It runs on another instance than `encode` did."""
        raise NotImplementedError

    def kept(self, shape: torch.Size) -> int:
        """The share `link.keep` of a frame's values, and at least one."""
        return max(1, round(self.hop.keep * math.prod(shape[1:])))


def _scattered(values: Tensor, positions: Tensor, shape: torch.Size) -> Tensor:
    return values.new_zeros(shape[0], math.prod(shape[1:])).scatter_(1, positions, values)


class TopK(Codec):
    """Each frame's largest values, and where they are."""

    def encode(self, tensor: Tensor, rng: np.random.Generator) -> Code:
        frames = tensor.reshape(len(tensor), -1)
        largest = frames.detach().abs().topk(self.kept(tensor.shape), sorted=False).indices
        positions = largest.sort().values
        return Code(frames.gather(1, positions), positions=positions)

    def decode(self, code: Code, shape: torch.Size) -> Tensor:
        return _scattered(code.values, code.positions, shape)


class RandK(Codec):
    """Values at random, not scaled up. One seed says where they are, in every frame."""

    def _positions(self, seed: Tensor, shape: torch.Size, device: torch.device) -> Tensor:
        drawn = generator(int(seed)).choice(math.prod(shape[1:]), self.kept(shape), replace=False)
        return moved(torch.from_numpy(drawn), device).expand(shape[0], -1)

    def encode(self, tensor: Tensor, rng: np.random.Generator) -> Code:
        seed = torch.tensor(rng.integers(2**31), dtype=torch.int32)
        positions = self._positions(seed, tensor.shape, tensor.device)
        return Code(tensor.reshape(len(tensor), -1).gather(1, positions), scales=seed)

    def decode(self, code: Code, shape: torch.Size) -> Tensor:
        positions = self._positions(code.scales, shape, code.values.device)
        return _scattered(code.values, positions, shape)


class Sign(Codec):
    """One bit a value, whether it is above zero, and each frame's mean size."""

    def encode(self, tensor: Tensor, rng: np.random.Generator) -> Code:
        frames = tensor.reshape(len(tensor), -1)
        return Code(integers=frames > 0, scales=frames.abs().mean(1, keepdim=True).float())

    def decode(self, code: Code, shape: torch.Size) -> Tensor:
        return torch.where(code.integers, code.scales, -code.scales)

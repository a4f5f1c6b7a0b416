"""Digital transmission: quantised values, free of error, at the Shannon rate (Table I)."""

import numpy as np
import torch
from torch import Tensor

from flower_amc.errors import RunError
from flower_amc.link.analog import widened
from flower_amc.link.base import Link
from flower_amc.link.bits import float_bits
from flower_amc.link.ledger import Usage, snr_levels
from flower_amc.randomness import generator

_MOST_ATTEMPTS = 100_000
_DRAWS_TO_BE_STEADY = 200


def quantise(tensor: Tensor, bits: int) -> Tensor:
    """Round to 2^bits even levels from the least value to the greatest."""
    tensor = widened(tensor)
    low, high = map(float, torch.aminmax(tensor))
    step = (high - low) / (2**bits - 1)
    return (tensor - low).div_(step).round_().mul_(step).add_(low) if step else tensor


class DigitalLink(Link):
    """The rate is set for the mean SNR, so a fade with h < 1 is an outage, and is sent again."""

    _gains: list[float] | None = (
        None  # of each attempt; all that one transmission holds shares them
    )

    def with_outages(self, bits: float, rng: np.random.Generator) -> Usage:
        first = self._gains is None
        gains = self._gains = self._gains or [abs(self.gain)]
        while gains[-1] < 1:
            if len(gains) == _MOST_ATTEMPTS:
                raise RunError(f"The digital link was out {_MOST_ATTEMPTS:,} times in a row.")
            gains.append(abs(self.draw_gain(rng)))
        usage = self.digital_usage(bits * len(gains))
        return usage._replace(bits=bits, retransmissions=(len(gains) - 1) * first)

    def seen_by(self, count: int) -> Usage:
        """`count` values, and the SNR at which they went."""
        gains = self._gains or [1.0]
        levels = snr_levels([self.snr * gains[-1]], [count])
        signal = self.snr * count * sum(gains)
        return Usage(count, signal=signal, noise=count * len(gains), levels=levels)

    def backward(self, gradient: Tensor) -> Tensor:
        return gradient

    def rounded(self, tensors: list[Tensor]) -> list[Tensor]:
        bits = self.hop.bits
        return tensors if bits == 32 else [quantise(tensor, bits) for tensor in tensors]

    def carry(self, tensors: list[Tensor], rng: np.random.Generator) -> tuple[list[Tensor], Usage]:
        count = sum(tensor.numel() for tensor in tensors)
        if self.hop.bits == 32:
            bits = sum(map(float_bits, tensors))
        else:
            bits = count * self.hop.bits + 2 * len(tensors) * self.hop.scale_bits
        return self.rounded(tensors), self.with_outages(bits, rng).plus(self.seen_by(count))


def digital_twin(link: Link) -> DigitalLink:
    """Bits over the same channel. A gain that never varies is a lower SNR, not an outage."""
    twin = DigitalLink(link.hop, link.client)
    vars(twin).update(snr=link.snr, draw_gain=link.draw_gain)
    if type(link).draw_gain is not Link.draw_gain:
        rng = generator("steady")
        gain = link.draw_gain(rng)
        if gain and all(link.draw_gain(rng) == gain for _ in range(_DRAWS_TO_BE_STEADY)):
            vars(twin).update(snr=link.snr * abs(gain), draw_gain=lambda rng: 1.0)
    return twin

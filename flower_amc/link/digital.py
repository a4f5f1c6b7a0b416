"""Digital transmission: quantised values, free of error, at the Shannon rate (Table I)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flower_amc.errors import RunError
from flower_amc.link.analog import widened
from flower_amc.link.base import Link
from flower_amc.link.bits import float_bits
from flower_amc.link.ledger import Usage, snr_levels
from flower_amc.randomness import generator

_MOST_ATTEMPTS = 10_000
_DRAWS_TO_BE_STEADY = 200


def quantise(tensor: Tensor, bits: int) -> Tensor:
    """Round to 2^bits even levels from the least value to the greatest."""
    tensor = widened(tensor)
    low, high = (end.item() if end.is_cpu else end for end in torch.aminmax(tensor.detach()))
    step: Any = (high - low) / (2**bits - 1)
    step += step == 0  # a constant tensor has one level
    return (tensor - low).div_(step).round_().mul_(step).add_(low)


class DigitalLink(Link):
    """At the rate of the mean SNR, a fade with h < 1 is an outage, and is sent again."""

    _outages: list[float] | None = None  # their gains; all that one transmission holds shares them

    @property
    def flat_gain(self) -> float:
        """That of the flat channel with the same capacity."""
        if self.subcarriers is None:
            return abs(self.gain)
        return math.expm1(np.log1p(self.snr * self.gain * self.subcarriers).mean()) / self.snr

    @property
    def rate_bps(self) -> float:
        gain = self.flat_gain if self.hop.rate == "instant" else 1.0
        return self._capacity_bps(self.snr * (gain or 1.0))

    @property
    def is_out(self) -> bool:
        return self.flat_gain < 1 if self.hop.rate == "mean" else not self.flat_gain

    def attempt_s(self, bits: float) -> float:
        """The airtime of an attempt that meets an outage."""
        return self.digital_usage(bits).seconds

    def with_outages(self, bits: float, rng: np.random.Generator) -> Usage:
        first, state = self._outages is None, self.channel_state
        lost_s = self.attempt_s(bits)
        outages = self._outages = self._outages or []
        while self.is_out:
            fades = self.hop.fading != "none" or self.draws_its_own
            if len(outages) == _MOST_ATTEMPTS or not fades:
                raise RunError(
                    f"The {state.hop_name} of client {self.client} is in outage: nothing got "
                    f"through{f' in {_MOST_ATTEMPTS:,} attempts' * fades} at a mean SNR of "
                    f"{10 * math.log10(self.snr):.1f} dB. Raise that, or change its kind or rate."
                )
            outages.append(self.flat_gain)
            state.wait(lost_s, max(0.0, state.pause_s(self.hop) - lost_s))
            (self.gain,) = state.draw(self, rng)
        usage, lost_s = self.digital_usage(bits), lost_s * len(outages)
        return usage.plus(Usage(0, lost_s, lost_s * self.transmit_mw / 1000, len(outages) * first))

    def seen_by(self, count: int) -> Usage:
        """`count` values, and the SNR at which they went."""
        gains = [*(self._outages or ()), self.flat_gain]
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
    shared = ("snr", "draw_gain", "transmit_mw", "channel_state")
    vars(twin).update({name: getattr(link, name) for name in shared})
    if type(link).draw_gain is not Link.draw_gain:
        rng = generator("steady")
        gain = link.draw_gain(rng)
        if gain and all(link.draw_gain(rng) == gain for _ in range(_DRAWS_TO_BE_STEADY)):
            vars(twin).update(snr=link.snr * abs(gain), draw_gain=lambda rng: 1.0)
    return twin

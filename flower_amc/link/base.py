"""What every kind of link shares."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from flower_amc.link.bits import float_bits
from flower_amc.link.fading import independent
from flower_amc.link.ledger import Measure, Usage
from flower_amc.link.placement import listed_gain
from flower_amc.link.standard import tdl_gains
from flower_amc.link.state import ChannelState
from flower_amc.settings import Hop, Section


class Link:
    """One client's hop, for one transmission. Subclass it, or one of its subclasses."""

    Options: type[Section] = Section  # its keys under `link.options.`
    _gain: Any = 1.0
    subcarriers: np.ndarray | None = None  # (frames or 1, SUBCARRIERS): their gains over `gain`
    gain_was_used = False  # if not, the gradient must not see it either
    measures: list[Measure] | None = None  # if a list, it takes what a Usage would wait for

    def __init__(self, hop: Hop, client: int = 0) -> None:
        self.hop, self.client = hop, client
        self.snr = 10 ** (hop.reference_snr_db / 10) * float(listed_gain(hop, client))
        self.transmit_mw, self.channel_state = hop.power_mw, ChannelState()

    @cached_property
    def options(self) -> Any:
        return self.Options.picked(self.hop.options)

    @property
    def gain(self) -> Any:
        """The fade as drawn. If each frame has its own, a tensor that broadcasts over the batch."""
        self.gain_was_used = True
        return self._gain

    @gain.setter
    def gain(self, drawn: Any) -> None:
        self._gain = drawn

    def draw_gain(self, rng: np.random.Generator) -> float:
        """The fading gain h of one transmission."""
        hop = self.hop
        if hop.fading == "none":
            return 1.0
        if hop.fading.startswith("tdl"):
            return float(tdl_gains(hop, rng, 0.0, 1).mean())
        if hop.fading == "rayleigh":
            return float(rng.standard_gamma(hop.antennas)) / hop.antennas
        return float(independent(hop, rng.random((hop.antennas, 2))))

    @property
    def draws_its_own(self) -> bool:
        return getattr(self.draw_gain, "__func__", None) is not Link.draw_gain

    def carry(self, tensors: list[Tensor], rng: np.random.Generator) -> tuple[list[Tensor], Usage]:
        """One transmission of real float tensors under `self.gain`: what arrives, and its cost."""
        usage = self.analog_usage(sum(tensor.numel() for tensor in tensors))
        return tensors, usage._replace(bits=sum(map(float_bits, tensors)))

    def backward(self, gradient: Tensor) -> Tensor:
        """From the gradient at what arrived to that at what was sent: the linear part alone."""
        return gradient * self.gain

    def rounded(self, tensors: list[Tensor]) -> list[Tensor]:
        """What the sender knows to be left of them, before any noise."""
        return tensors

    @property
    def rate_bps(self) -> float:
        """The Shannon rate BW·log2(1 + γ)."""
        return self._capacity_bps(self.snr)

    def _capacity_bps(self, snr: float) -> float:
        return self.hop.bandwidth_hz * math.log1p(snr) / math.log(2)

    def analog_usage(self, values: float, mean_square: float = 1.0) -> Usage:
        """Two real values a channel use."""
        seconds = values / (2 * self.hop.bandwidth_hz)
        return Usage(values, seconds, seconds * self.transmit_mw / 1000 * mean_square)

    def digital_usage(self, bits: float) -> Usage:
        seconds = bits / self.rate_bps
        return Usage(0, seconds, seconds * self.transmit_mw / 1000, bits=bits)

    def side_usage(self, count: int) -> Usage:
        """The cost of scale factors, which arrive intact."""
        return self.digital_usage(count * self.hop.scale_bits)


class IdealLink(Link):
    """No noise. Values take their analog airtime; at an infinite SNR, other bits take none."""

    def digital_usage(self, bits: float) -> Usage:
        return Usage(bits=bits)

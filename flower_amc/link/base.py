"""What every kind of link shares."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from flower_amc.link.bits import float_bits
from flower_amc.link.ledger import Usage
from flower_amc.settings import Hop, Section


class Link:
    """One client's hop, for one transmission. Subclass it, or one of its subclasses."""

    Options: type[Section] = Section  # its keys under `link.options.`
    _gain: Any = 1.0
    gain_was_used = False  # if not, the gradient must not see it either

    def __init__(self, hop: Hop, client: int = 0) -> None:
        self.hop, self.client = hop, client
        distances = hop.client_distances_m or (hop.distance_m,)
        relative_distance = distances[client % len(distances)] / hop.distance_m
        self.snr = 10 ** (hop.snr_db / 10) * relative_distance**-hop.path_loss_exponent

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
        return float(rng.standard_exponential()) if self.hop.fading == "rayleigh" else 1.0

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
        return self.hop.bandwidth_hz * math.log1p(self.snr) / math.log(2)

    def analog_usage(self, values: float, mean_square: float = 1.0) -> Usage:
        """Two real values a channel use."""
        seconds = values / (2 * self.hop.bandwidth_hz)
        return Usage(values, seconds, seconds * self.hop.power_mw / 1000 * mean_square)

    def digital_usage(self, bits: float) -> Usage:
        seconds = bits / self.rate_bps
        return Usage(0, seconds, seconds * self.hop.power_mw / 1000, bits=bits)

    def side_usage(self, count: int) -> Usage:
        """The cost of scale factors, which arrive intact."""
        return self.digital_usage(count * self.hop.scale_bits)


class IdealLink(Link):
    """No noise. Values take their analog airtime; at an infinite SNR, other bits take none."""

    def digital_usage(self, bits: float) -> Usage:
        return Usage(bits=bits)

"""What every kind of link shares."""

import math

import numpy as np

from flower_amc.link.ledger import Usage
from flower_amc.settings import Hop


class Link:
    """One client's hop. Subclass it, or one of its subclasses, for a link model of your own."""

    def __init__(self, hop: Hop, client: int = 0) -> None:
        self.hop, self.client = hop, client
        distances = hop.client_distances_m or (hop.distance_m,)
        relative_distance = distances[client % len(distances)] / hop.distance_m
        self.snr = 10 ** (hop.snr_db / 10) * relative_distance**-hop.path_loss_exponent

    @property
    def rate_bps(self) -> float:
        """The Shannon rate BW·log2(1 + γ)."""
        return self.hop.bandwidth_hz * math.log1p(self.snr) / math.log(2)

    def draw_gain(self, rng: np.random.Generator) -> float:
        """The fading gain h of one transmission."""
        return float(rng.standard_exponential()) if self.hop.fading == "rayleigh" else 1.0

    def analog_usage(self, values: float, mean_square: float = 1.0) -> Usage:
        """Two real values a channel use."""
        seconds = values / (2 * self.hop.bandwidth_hz)
        return Usage(values, seconds, seconds * self.hop.power_mw / 1000 * mean_square)

    def digital_usage(self, bits: float) -> Usage:
        seconds = bits / self.rate_bps
        return Usage(0, seconds, seconds * self.hop.power_mw / 1000)

    def side_usage(self, count: int) -> Usage:
        """The cost of labels and scale factors, which arrive intact."""
        return self.digital_usage(count * self.hop.side_bits)

    def carry(
        self, arrays: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[list[np.ndarray], Usage]:
        """One transmission of flat, read-only float arrays: what arrives, and what it cost."""
        return arrays, self.analog_usage(sum(array.size for array in arrays))


class IdealLink(Link):
    """No noise. Values take their analog airtime; at an infinite SNR, labels take none."""

    def side_usage(self, count: int) -> Usage:
        return Usage()

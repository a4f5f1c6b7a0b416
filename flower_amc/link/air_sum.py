"""Over-the-air computation: clients send at once, and the server receives their sum."""

import math

import numpy as np

from flower_amc.errors import InputError
from flower_amc.link.analog import AnalogLink, energy
from flower_amc.link.base import IdealLink, Link
from flower_amc.link.ledger import Usage


class AirSum:
    """Truncated channel inversion: a client whose gain is under the floor stays silent.

    The others invert their gain, so all arrive aligned at the level of the farthest client.
    At equal power they share each tensor's scale, the largest of theirs, and back off by
    E1(floor), the mean cost of inverting, so that their mean power stays within the budget.
    """

    def __init__(self, farthest: Link) -> None:
        if not isinstance(farthest, AnalogLink | IdealLink):
            raise InputError("Summing in the air needs an analog or ideal uplink.kind.")
        self.link, hop = farthest, farthest.hop
        self.analog = isinstance(farthest, AnalogLink)
        self.equal = self.analog and hop.power == "equal"
        self.back_off = 1.0
        if self.equal and hop.fading == "rayleigh":
            from scipy.special import exp1  # slow to import

            self.back_off = float(exp1(hop.gain_floor))
        self.total: list[np.ndarray] = []
        self.spreads: list[np.ndarray] = []  # per client: each tensor's energy about its mean
        self.inversions: list[float] = []  # per client: transmit power over received power
        self.side = Usage()

    def add(self, arrays: list[np.ndarray], link: Link, rng: np.random.Generator) -> bool:
        """One client's flat arrays. Returns whether it was heard."""
        gain = link.draw_gain(rng) if self.analog else 1.0
        if gain != 1 and gain < link.hop.gain_floor:
            return False
        if not self.total:
            self.total = [np.zeros_like(array) for array in arrays]
        for total, array in zip(self.total, arrays, strict=True):
            total += array
        self.spreads.append(np.array([energy(a - a.mean() if self.equal else a) for a in arrays]))
        power_gain = gain if self.equal else gain**2
        self.inversions.append(self.link.snr / link.snr / power_gain / self.back_off)
        self.side = self.side.plus(link.side_usage(2 * len(arrays) * self.equal))
        return True

    def receive(self, rng: np.random.Generator) -> tuple[list[np.ndarray], Usage]:
        """The sum with one draw of noise, and one airtime with every sender's energy."""
        sizes = np.array([total.size for total in self.total])
        count, link = int(sizes.sum()), self.link
        if not isinstance(link, AnalogLink) or not count:
            usage = link.analog_usage(count, len(self.inversions))
            return self.total, usage
        variances = np.max(self.spreads, axis=0) / sizes if self.equal else np.ones(len(sizes))
        weights = np.divide(1, variances, out=np.zeros(len(sizes)), where=variances > 0)
        noises = np.split(link.draw_noise(rng, count), np.cumsum(sizes)[:-1])
        noise_variance, repeats = link.noise_variance * self.back_off, link.hop.spread
        signal = noise_energy = 0.0
        for total, noise, variance in zip(self.total, noises, variances, strict=True):
            if variance:
                signal += energy(total - total.mean() if self.equal else total) / variance
                noise_energy += energy(noise) * noise_variance
                total += noise * math.sqrt(noise_variance * variance / repeats)
        sent_energy = float(np.array(self.inversions) @ np.array(self.spreads) @ weights)
        usage = link.analog_usage(count * repeats, sent_energy / count).plus(self.side)
        return self.total, usage._replace(
            signal=float(signal) * repeats, noise=noise_energy * repeats
        )

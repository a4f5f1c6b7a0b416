"""Analog transmission: a real value x arrives as h·x + n (eq. 6)."""

import math

import numpy as np

from flower_amc.link.base import Link
from flower_amc.link.ledger import Usage
from flower_amc.randomness import standard_normal


def energy(array: np.ndarray) -> float:
    return float(array.dot(array))


def _energy_about(array: np.ndarray, mean: float) -> float:
    whole, of_mean = energy(array), array.size * mean * mean
    # Subtracting saves a copy, but loses digits once the mean holds much of the energy.
    return energy(array - mean) if 2 * of_mean > whole else whole - of_mean


class AnalogLink(Link):
    @property
    def noise_variance(self) -> float:
        """Of one channel use: P·d^-α/γ with P in mW, or 1/γ beside values of unit power."""
        if self.hop.power == "equal":
            return 1 / self.snr
        return self.hop.power_mw * self.hop.distance_m**-self.hop.path_loss_exponent / self.snr

    def draw_noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`count` noise values of unit variance."""
        return standard_normal(rng, count)

    def carry(
        self, arrays: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[list[np.ndarray], Usage]:
        hop, equal = self.hop, self.hop.power == "equal"
        gain, exponent = self.draw_gain(rng), 0.5 if equal else 1.0
        amplitude = gain**exponent
        undone = max(gain, hop.gain_floor) ** exponent if hop.equalise else 1.0
        # The mean of N repeats has the distribution of one use at 1/N of the noise variance.
        deviation = math.sqrt(self.noise_variance / hop.spread)
        count = sum(array.size for array in arrays)
        noise = self.draw_noise(rng, count)
        received, start, sent_energy, noise_energy = [], 0, 0.0, 0.0
        for array in arrays:
            arrived = noise[start : start + array.size].astype(array.dtype, copy=False)
            start += array.size
            mean = float(array.sum()) / array.size if equal else 0.0
            own_energy = _energy_about(array, mean)
            scale = math.sqrt(own_energy / array.size) if equal else 1.0
            if scale:  # at equal power, a constant tensor is all in its mean
                sent_energy += own_energy / scale**2
                noise_energy += energy(arrived)
            arrived *= deviation * scale / undone
            if amplitude == undone:
                arrived += array
            else:
                arrived += (array - mean if equal else array) * (amplitude / undone) + mean
            received.append(arrived)
        usage = self.analog_usage(count * hop.spread, 1.0 if equal else sent_energy / count)
        return received, usage.plus(self.side_usage(2 * len(arrays) * equal))._replace(
            signal=amplitude**2 * sent_energy * hop.spread,
            noise=self.noise_variance * noise_energy * hop.spread,
        )

"""Analog transmission: a real value x arrives as h·x + n (eq. 6)."""

import math
import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flower_amc.link.base import Link
from flower_amc.link.ledger import Usage, snr_levels
from flower_amc.randomness import standard_normal

PAPER_RECEIVED_WATTS = 0.1 * 100.0**-2  # P·d^-α
_NOISE_MEASURED = 1 << 16  # values, which give its power to 0.02 dB


def native(tensor: Any) -> Any:
    """Its own memory. On the host NumPy's view of it, whose calls cost a third of torch's."""
    return tensor.numpy() if isinstance(tensor, Tensor) and tensor.is_cpu else tensor


def _energy(flat: Any) -> float:
    return float(flat.dot(flat))


def mean_and_energy(array: Any, centred: bool) -> tuple[float, float]:
    """The energy is about the mean, which is taken as zero unless `centred`."""
    flat = array.ravel()
    whole, mean = _energy(flat), float(flat.sum()) / len(flat) if centred else 0.0
    of_mean = len(flat) * mean * mean
    # Subtracting saves a copy, but loses digits once the mean holds much of the energy.
    return mean, _energy(flat - mean) if 2 * of_mean > whole else whole - of_mean


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.itemsize < 4 else tensor


class AnalogLink(Link):
    # At equal power, the scale of each tensor, where several senders have agreed on one.
    scales: list[float] | None = None

    @property
    def noise_variance(self) -> float:
        """Of one channel use: 1/γ beside values of unit power, or eq. 4's P·d^-α/γ."""
        hop = self.hop
        if hop.power == "paper":
            return hop.power_mw * hop.distance_m**-hop.path_loss_exponent / self.snr
        # At the paper's own P and d: a receiver's noise does not grow with the sender's power.
        return (1 if hop.power == "equal" else PAPER_RECEIVED_WATTS) / self.snr

    def draw_noise(self, rng: np.random.Generator, count: int) -> np.ndarray | Tensor:
        """`count` noise values of unit variance."""
        return standard_normal(rng, count)

    def _fade(self, tensor: Tensor) -> tuple[Any, Any]:
        """What the channel multiplies each value by, and what the receiver divides it by."""
        hop, gain = self.hop, self.gain
        if self.subcarriers is not None:  # the values take them in turn, two at a time
            rows, count = self.subcarriers.shape
            places = np.arange(tensor.numel() // rows) // 2 % count
            relative = torch.from_numpy(self.subcarriers.astype(np.float32)[:, places])
            gain = gain * relative.reshape(tensor.shape).to(tensor.device)
        exponent, sign = 0.5 if hop.power == "equal" else 1.0, 1 - 2 * (gain < 0)
        amplitude = sign * abs(gain) ** exponent
        if not hop.equalise:
            return amplitude, 1.0
        floor = hop.gain_floor
        known = gain.abs().clamp(min=floor) if isinstance(gain, Tensor) else max(abs(gain), floor)
        return amplitude, sign * known**exponent

    @np.errstate(all="ignore")  # a diverging run sends infinities, which is a result
    def carry(self, tensors: list[Tensor], rng: np.random.Generator) -> tuple[list[Tensor], Usage]:
        hop, equal = self.hop, self.hop.power == "equal"
        count = sum(map(torch.numel, tensors))
        amplitude: Any
        drawn = torch.as_tensor(self.draw_noise(rng, count), device=tensors[0].device)
        noise, fades_alike, power_gain, gains = native(drawn), True, 1.0, []
        sample = noise[:_NOISE_MEASURED]
        noise_power = self.noise_variance * _energy(sample) / len(sample)
        # The mean of N repeats has the distribution of one use at 1/N of the noise variance.
        deviation = math.sqrt(self.noise_variance / hop.spread)
        received, powers, noisy_sizes, start = [], [], [], 0
        dtype, on_host = drawn.dtype, drawn.is_cpu
        for at, tensor in enumerate(tensors):
            sent: Any
            if tensor.dtype is dtype and not tensor.requires_grad:
                sent, size = tensor.numpy() if on_host else tensor, tensor.numel()
                arrived = noise[start : start + size].reshape(sent.shape)
            else:
                tensor = widened(tensor.detach())
                sent, size = native(tensor), tensor.numel()
                arrived = native(drawn[start : start + size].to(tensor.dtype).view_as(tensor))
            start += size
            if not at or self.subcarriers is not None:
                amplitude, undone = map(native, self._fade(tensor))
                fades_alike = isinstance(amplitude, float)
                power_gain = amplitude**2 if fades_alike else float((amplitude**2).mean())
            mean, energy = mean_and_energy(sent, equal)
            scale = self.scales[at] if self.scales else math.sqrt(energy / size) if equal else 1.0
            if scale:  # at equal power, a constant tensor is all in its mean
                powers.append(energy / size / scale**2)
                noisy_sizes.append(size)
                gains.append(power_gain)
            arrived *= deviation * scale / undone
            if fades_alike and amplitude == undone:
                arrived += sent
            else:
                arrived += (sent - mean if equal else sent) * (amplitude / undone) + mean
            received.append(torch.from_numpy(arrived) if on_host else arrived)
        sent_energy = sum(power * size for power, size in zip(powers, noisy_sizes, strict=True))
        signals = list(map(operator.mul, gains, powers))
        snrs = [signal / noise_power if noise_power else math.inf for signal in signals]
        usage = self.analog_usage(count * hop.spread, 1.0 if equal else sent_energy / count)
        usage = usage.plus(self.side_usage(2 * len(tensors))) if equal else usage
        return received, usage._replace(
            signal=sum(map(operator.mul, signals, noisy_sizes)) * hop.spread,
            noise=noise_power * sum(noisy_sizes) * hop.spread,
            levels=snr_levels(snrs, noisy_sizes),
        )

    def backward(self, gradient: Tensor) -> Tensor:
        amplitude, undone = self._fade(gradient)
        slope = amplitude / undone
        if self.hop.power == "equal":  # the mean goes round the fade
            rest = (gradient * (1 - slope)).mean() if isinstance(slope, Tensor) else None
            return gradient * slope + (gradient.mean() * (1 - slope) if rest is None else rest)
        return gradient * slope

"""Analog transmission: a real value x arrives as h·x + n (eq. 6)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flower_amc.link.base import Link
from flower_amc.link.ledger import Usage, snr_levels
from flower_amc.randomness import standard_normal

PAPER_RECEIVED_WATTS = 0.1 * 100.0**-2  # P·d^-α
_LONGEST_SUM = 1 << 20  # torch's norm loses digits beyond it


def energy(tensor: Tensor) -> float:
    # Not a dot product: MKL's last bits depend on the alignment, which differs between engines.
    parts = tensor.flatten().split(_LONGEST_SUM) if tensor.numel() > _LONGEST_SUM else [tensor]
    return sum([torch.linalg.vector_norm(part).item() ** 2 for part in parts])


def mean_and_energy(tensor: Tensor, centred: bool) -> tuple[float, float]:
    """The energy is about the mean, which is taken as zero unless `centred`."""
    whole = energy(tensor)
    if not centred:
        return 0.0, whole
    mean = tensor.sum().item() / tensor.numel()
    of_mean = tensor.numel() * mean * mean
    # Subtracting saves a copy, but loses digits once the mean holds much of the energy.
    return mean, energy(tensor - mean) if 2 * of_mean > whole else whole - of_mean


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

    def _fade(self) -> tuple[Any, Any]:
        """What the channel multiplies a value by, and what the receiver divides it by."""
        hop, gain = self.hop, self.gain
        exponent, sign = 0.5 if hop.power == "equal" else 1.0, 1 - 2 * (gain < 0)
        amplitude = sign * abs(gain) ** exponent
        if not hop.equalise:
            return amplitude, 1.0
        floor = hop.gain_floor
        known = gain.abs().clamp(min=floor) if isinstance(gain, Tensor) else max(abs(gain), floor)
        return amplitude, sign * known**exponent

    def carry(self, tensors: list[Tensor], rng: np.random.Generator) -> tuple[list[Tensor], Usage]:
        hop, equal, tensors = self.hop, self.hop.power == "equal", list(map(widened, tensors))
        sizes = [tensor.numel() for tensor in tensors]
        count, (amplitude, undone) = sum(sizes), self._fade()
        noise = torch.as_tensor(self.draw_noise(rng, count), device=tensors[0].device)
        noise_power = self.noise_variance * energy(noise) / count
        # The mean of N repeats has the distribution of one use at 1/N of the noise variance.
        deviation = math.sqrt(self.noise_variance / hop.spread)
        unfaded = not isinstance(amplitude, Tensor) and amplitude == undone == 1
        received, powers, noisy_sizes = [], [], []
        for at, part in enumerate(noise.split_with_sizes(sizes)):
            tensor, size = tensors[at], sizes[at]
            mean, own_energy = mean_and_energy(tensor, equal)
            scale = math.sqrt(own_energy / size) if equal else 1.0
            scale = self.scales[at] if self.scales else scale
            if scale:  # at equal power, a constant tensor is all in its mean
                powers.append(own_energy / size / scale**2)
                noisy_sizes.append(size)
            part = part.view_as(tensor) if tensor.dim() != 1 else part
            part = part if part.dtype == tensor.dtype else part.to(tensor.dtype)
            if unfaded:
                received.append(torch.add(tensor, part, alpha=deviation * scale, out=part))
            else:
                part.mul_(deviation * scale / undone)
                part.add_((tensor - mean if equal else tensor) * (amplitude / undone))
                received.append(part.add_(mean) if equal else part)
        sent_energy = sum(power * size for power, size in zip(powers, noisy_sizes, strict=True))
        power_gain = float((amplitude**2).mean()) if isinstance(amplitude, Tensor) else amplitude**2
        snrs = [power_gain * power / noise_power if noise_power else math.inf for power in powers]
        usage = self.analog_usage(count * hop.spread, 1.0 if equal else sent_energy / count)
        return received, usage.plus(self.side_usage(2 * len(tensors) * equal))._replace(
            signal=power_gain * sent_energy * hop.spread,
            noise=noise_power * sum(noisy_sizes) * hop.spread,
            levels=snr_levels(snrs, noisy_sizes),
        )

    def backward(self, gradient: Tensor) -> Tensor:
        amplitude, undone = self._fade()
        slope = amplitude / undone
        if self.hop.power == "equal":  # the mean goes round the fade
            return gradient * slope + gradient.mean() * (1 - slope)
        return gradient * slope

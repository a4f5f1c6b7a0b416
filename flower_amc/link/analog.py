"""Analog transmission: a real value x arrives as h·x + n (eq. 6)."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flower_amc.gpu import Later, floats_of, moved
from flower_amc.link.base import Link
from flower_amc.link.ledger import Measure, Usage, snr_levels
from flower_amc.randomness import standard_normal, standard_normal_on

PAPER_RECEIVED_WATTS = 0.1 * 100.0**-2  # P·d^-α
_NOISE_MEASURED = 1 << 16  # values, which give its power to 0.02 dB


def native(tensor: Any) -> Any:
    """Its own memory. On the host NumPy's view of it, whose calls cost a third of torch's."""
    return tensor.numpy() if isinstance(tensor, Tensor) and tensor.is_cpu else tensor


def _energy(flat: Any) -> float:
    return float(flat.dot(flat))


def mean_and_power(array: Any, centred: bool) -> tuple[Any, Any]:
    """The power is about the mean, which is taken as zero unless `centred`.

    They are floats for a NumPy array. A GPU's tensor has them for each row, shaped to broadcast.
    """
    if isinstance(array, Tensor):
        rows, shape = array.reshape(len(array), -1), (-1, *[1] * (array.dim() - 1))
        if not centred:
            return 0.0, rows.square().mean(1).view(shape)
        powers, means = torch.var_mean(rows, 1, correction=0)
        return means.view(shape), powers.view(shape)
    flat = array.ravel()
    whole, mean = _energy(flat), float(flat.sum()) / len(flat) if centred else 0.0
    of_mean = len(flat) * mean * mean
    # Subtracting saves a copy, but loses digits once the mean holds much of the energy.
    return mean, (_energy(flat - mean) if 2 * of_mean > whole else whole - of_mean) / len(flat)


def power_of(tensor: Tensor, centred: bool = False) -> Any:
    return _readable(mean_and_power(native(tensor[None]), centred)[1])


def _readable(number: Any) -> Any:
    return Later(number) if isinstance(number, Tensor) else float(number)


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
            gain = gain * moved(relative.reshape(tensor.shape), tensor.device)
        exponent, sign = 0.5 if hop.power == "equal" else 1.0, 1 - 2 * (gain < 0)
        amplitude = sign * abs(gain) ** exponent
        if not hop.equalise:
            return amplitude, 1.0
        floor = hop.gain_floor
        known = gain.abs().clamp(min=floor) if isinstance(gain, Tensor) else max(abs(gain), floor)
        return amplitude, sign * known**exponent

    def _noise(self, rng: np.random.Generator, count: int, device: torch.device) -> Tensor:
        if device.type != "cpu" and type(self).draw_noise is AnalogLink.draw_noise:
            return standard_normal_on(device, rng, count)
        drawn = torch.as_tensor(self.draw_noise(rng, count))
        return moved(drawn.float() if device.type == "mps" else drawn, device)

    def _groups(self, tensors: list[Tensor]) -> list[list[int]]:
        """A GPU takes tensors of one shape together, as each call costs more than its sums."""
        treated_alike = type(self) is AnalogLink and not self.scales and self.subcarriers is None
        if tensors[0].is_cpu or not treated_alike:
            return [[at] for at in range(len(tensors))]
        groups: dict[tuple, list[int]] = {}
        for at, tensor in enumerate(tensors):
            groups.setdefault((tensor.shape, tensor.dtype), []).append(at)
        return list(groups.values())

    @np.errstate(all="ignore")  # a diverging run sends infinities, which is a result
    def carry(self, tensors: list[Tensor], rng: np.random.Generator) -> tuple[list[Tensor], Usage]:
        hop, equal, on_host = self.hop, self.hop.power == "equal", tensors[0].is_cpu
        count = sum(map(torch.numel, tensors))
        drawn = self._noise(rng, count, tensors[0].device)
        noise, noise_power = native(drawn), power_of(drawn[:_NOISE_MEASURED])
        # The mean of N repeats has the distribution of one use at 1/N of the noise variance.
        deviation = math.sqrt(self.noise_variance / hop.spread)
        received, sizes, powers, gains, start = list(tensors), list[int](), [], [], 0
        for group in self._groups(tensors):
            tensor = tensors[group[0]] if on_host else torch.stack([tensors[at] for at in group])
            size, is_plain = (
                tensor.numel(),
                tensor.dtype is drawn.dtype and not tensor.requires_grad,
            )
            if is_plain:
                arrived = noise[start : start + size].reshape(tensor.shape)
            else:
                tensor = widened(tensor.detach())
                arrived = native(drawn[start : start + size].to(tensor.dtype).view_as(tensor))
            if not start or self.subcarriers is not None:
                amplitude, undone = map(native, self._fade(tensor))
                fades_alike = isinstance(amplitude, float)
                power_gain = amplitude**2 if fades_alike else _readable((amplitude**2).mean())
            sent, start = native(tensor), start + size
            mean, power = mean_and_power(sent, equal)
            scale = self.scales[group[0]] if self.scales else power**0.5 if equal else 1.0
            arrived *= deviation * scale / undone
            if fades_alike and amplitude == undone:
                arrived += sent
            else:
                arrived += (sent - mean if equal else sent) * (amplitude / undone) + mean
            rows = [torch.from_numpy(arrived)] if on_host else arrived.unbind()
            for at, row in zip(group, rows, strict=True):
                received[at] = row
                sizes.append(size // len(group))
                gains.append(power_gain)
            powers.append(power if on_host else Later(power))
        usage = self.analog_usage(count * hop.spread, float(equal))
        usage = usage.plus(self.side_usage(2 * len(tensors))) if equal else usage
        measured = partial(self._measured, noise_power, powers, gains, sizes)
        if on_host or self.measures is None:
            return received, usage.plus(measured())
        self.measures.append(Measure([noise_power, *powers, *gains], measured))
        return received, usage

    def _measured(self, noise: Any, powers: list, gains: list, sizes: list[int]) -> Usage:
        """What depends on the values: the SNR and, unless the power is equal, the energy."""
        hop, equal = self.hop, self.hop.power == "equal"
        noise, *numbers = floats_of([noise, *powers, *gains])
        noise *= self.noise_variance
        signals, noisy_sizes, energy = [], [], 0.0
        for at, size in enumerate(sizes):
            power, gain = numbers[at], numbers[len(sizes) + at]
            if unit := self.scales[at] ** 2 if self.scales else power if equal else 1.0:
                signals.append(gain * power / unit)  # a constant tensor is all in its mean
                noisy_sizes.append(size)
                energy += power * size
        return Usage(
            joules=0.0 if equal else self.analog_usage(hop.spread, energy).joules,
            signal=sum(map(operator.mul, signals, noisy_sizes)) * hop.spread,
            noise=noise * sum(noisy_sizes) * hop.spread,
            levels=snr_levels([s / noise if noise else math.inf for s in signals], noisy_sizes),
        )

    def backward(self, gradient: Tensor) -> Tensor:
        amplitude, undone = self._fade(gradient)
        slope = amplitude / undone
        if self.hop.power == "equal":  # the mean goes round the fade
            rest = (gradient * (1 - slope)).mean() if isinstance(slope, Tensor) else None
            return gradient * slope + (gradient.mean() * (1 - slope) if rest is None else rest)
        return gradient * slope

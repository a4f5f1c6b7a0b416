"""Received frames by eq. 1: r(n) = A_n · exp(j(2π·f0·n·T + θ_n)) · s(n) + noise."""

import math

import numpy as np

from flower_amc.data.frames import unit_rms
from flower_amc.randomness import standard_normal
from flower_amc.settings import DataSettings
from flower_amc.signals.constellations import CONSTELLATIONS
from flower_amc.signals.waveforms import transmit

_SPREADS_KEPT = 5  # of an echo's delay; later ones have under 1 % of the power


def arriving(
    modulation: str, shape: tuple[int, int], data: DataSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `transmit`, with echoes: Rayleigh taps, whose power falls exponentially with delay."""
    if not data.multipath:
        return transmit(modulation, shape, data, rng)
    from scipy.signal import fftconvolve  # slow to import

    most = data.samples_per_symbol_max or data.samples_per_symbol
    delays = np.arange(1 + math.ceil(_SPREADS_KEPT * data.multipath * most))
    sent, rates = transmit(modulation, (shape[0], shape[1] + delays[-1]), data, rng)
    spreads = (1 - rng.random(len(sent))) * data.multipath * rates
    taps = (
        standard_normal(rng, 2 * len(sent) * len(delays)).view(np.complex64).reshape(len(sent), -1)
    )
    taps *= np.exp(-delays / (2 * spreads[:, None]))
    echoed = fftconvolve(sent, taps, "valid", axes=1)
    power = np.mean(abs(sent) ** 2, 1, keepdims=True)  # the SNR stays what was asked for
    return unit_rms(echoed) * np.sqrt(power), rates


def receive(
    sent: np.ndarray,
    rates: np.ndarray,
    snr_db: np.ndarray,
    data: DataSettings,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """r(n), and each frame's SNR as received (eq. 3): `snr_db`, moved by a frame's fade."""
    frames, length = sent.shape
    symbols = (length - 1) // data.samples_per_symbol + 1

    def by_sample(by_symbol: np.ndarray) -> np.ndarray:
        return np.take_along_axis(by_symbol, (np.arange(length) / rates[:, None]).astype(int), 1)

    signal, received_snr_db = sent, snr_db
    if data.fading == "frame":
        gain = rng.standard_exponential((frames, 1), np.float32)
        signal = signal * np.sqrt(gain)
        received_snr_db = np.round(snr_db + 10 * np.log10(np.maximum(gain[:, 0], 1e-10)))
    elif data.fading == "symbol":
        gain = rng.standard_exponential((frames, symbols), np.float32)
        signal = signal * by_sample(np.sqrt(gain))
    if data.carrier_offset or data.random_phase or data.phase_noise_deg:
        offset = rng.uniform(-1, 1, (frames, 1)) * data.carrier_offset / rates[:, None]
        start = rng.uniform(size=(frames, 1)) * data.random_phase
        phase = 2 * np.pi * (offset * np.arange(length) + start)
        if data.phase_noise_deg:
            steps = standard_normal(rng, frames * symbols).reshape(frames, symbols)
            phase += by_sample(np.cumsum(steps, axis=1)) * np.radians(data.phase_noise_deg)
        angle = phase.astype(np.float32)
        signal = signal * (np.cos(angle) + 1j * np.sin(angle))
    noise = standard_normal(rng, 2 * sent.size).reshape(frames, 2 * length)
    noise *= np.sqrt(10 ** (-snr_db[:, None] / 10) / 2).astype(np.float32)
    return signal + noise.view(np.complex64), received_snr_db


def is_noise_alone(modulations: tuple[str, ...], data: DataSettings) -> bool:
    """Whether every sample is a constellation point plus noise."""
    turned = data.carrier_offset or data.random_phase or data.phase_noise_deg
    plain = (
        data.fading == "none" and data.samples_per_symbol == 1 and not (turned or data.multipath)
    )
    return plain and all(name in CONSTELLATIONS for name in modulations)

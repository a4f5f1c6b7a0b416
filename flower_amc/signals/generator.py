"""Received frames by eq. 1: r(n) = A_n · exp(j(2π·f0·n·T + θ_n)) · s(n) + noise."""

import numpy as np

from flower_amc.randomness import standard_normal
from flower_amc.settings import DataSettings
from flower_amc.signals.constellations import CONSTELLATIONS, FSK_TONES
from flower_amc.signals.pulses import SPAN_SYMBOLS, shape_pulses

_FSK_INDEX = 0.5  # tone spacing over symbol rate: the least that keeps tones orthogonal


def transmit(
    modulation: str, shape: tuple[int, int], data: DataSettings, rng: np.random.Generator
) -> np.ndarray:
    """s(n): complex (frames, samples) of mean power 1."""
    frames, length = shape
    oversampling = data.samples_per_symbol
    symbols = -(-length // oversampling)
    if modulation in FSK_TONES:
        tones = FSK_TONES[modulation]
        levels = 2 * rng.integers(tones, size=(frames, symbols)) - (tones - 1)
        steps = np.repeat(levels, oversampling, axis=1)[:, :length]
        phase = np.cumsum(steps, axis=1) * (np.pi * _FSK_INDEX / oversampling)
        return np.exp(1j * phase).astype(np.complex64)
    points = CONSTELLATIONS[modulation]
    if oversampling == 1:
        return points[rng.integers(len(points), size=shape, dtype=np.uint8)]
    drawn = points[rng.integers(len(points), size=(frames, symbols + SPAN_SYMBOLS))]
    return np.ascontiguousarray(shape_pulses(drawn, oversampling, data.roll_off)[:, :length])


def receive(
    sent: np.ndarray, snr_db: np.ndarray, data: DataSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """r(n), and each frame's SNR as received (eq. 3): `snr_db`, moved by a frame's fade."""
    frames, length = sent.shape
    symbol_of_sample = np.arange(length) // data.samples_per_symbol
    symbols = int(symbol_of_sample[-1]) + 1
    signal, received_snr_db = sent, snr_db
    if data.fading == "frame":
        gain = rng.standard_exponential((frames, 1), np.float32)
        signal = signal * np.sqrt(gain)
        received_snr_db = np.round(snr_db + 10 * np.log10(np.maximum(gain[:, 0], 1e-10)))
    elif data.fading == "symbol":
        gain = rng.standard_exponential((frames, symbols), np.float32)
        signal = signal * np.sqrt(gain)[:, symbol_of_sample]
    if data.carrier_offset or data.random_phase or data.phase_noise_deg:
        offset = rng.uniform(-1, 1, (frames, 1)) * data.carrier_offset / data.samples_per_symbol
        start = rng.uniform(size=(frames, 1)) * data.random_phase
        phase = 2 * np.pi * (offset * np.arange(length) + start)
        if data.phase_noise_deg:
            steps = standard_normal(rng, frames * symbols).reshape(frames, symbols)
            phase += np.cumsum(steps, axis=1)[:, symbol_of_sample] * np.radians(
                data.phase_noise_deg
            )
        angle = phase.astype(np.float32)
        signal = signal * (np.cos(angle) + 1j * np.sin(angle))
    noise = standard_normal(rng, 2 * sent.size).reshape(frames, 2 * length)
    noise *= np.sqrt(10 ** (-snr_db[:, None] / 10) / 2).astype(np.float32)
    return signal + noise.view(np.complex64), received_snr_db


def is_noise_alone(modulations: tuple[str, ...], data: DataSettings) -> bool:
    """Whether every sample is a constellation point plus noise."""
    turned = data.carrier_offset or data.random_phase or data.phase_noise_deg
    plain = data.fading == "none" and data.samples_per_symbol == 1 and not turned
    return plain and all(name in CONSTELLATIONS for name in modulations)

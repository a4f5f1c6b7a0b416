"""A client's front end: carrier offset, noise, IQ imbalance and DC offset, in that order."""

import numpy as np

from flower_amc.data.frames import Frames, unit_rms
from flower_amc.machine import require_memory
from flower_amc.randomness import standard_normal
from flower_amc.settings import Settings

NOISELESS_DB = 200.0  # at which frames are generated for receivers with an SNR of their own

_BLOCK_SAMPLES = 1 << 18


def through_receivers(
    frames: Frames, settings: Settings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frames' samples, labels and SNRs."""
    receivers, (count, length) = settings.receivers, frames.iq.shape
    require_memory(3 * frames.iq.nbytes, "The receivers' frames", "Use fewer frames.")

    def own(values: tuple[float, ...]) -> np.ndarray:
        return np.take(values or [0.0], np.asarray(frames.owners), mode="wrap")[:, None]

    snr_db, noise_power = frames.snr_db, np.zeros((count, 1))
    if receivers.snr_db:
        before, wanted = np.nan_to_num(snr_db, nan=np.inf), own(receivers.snr_db)[:, 0]
        if settings.data.source == "synthetic":  # a frame's fade moves it from the mean
            wanted = wanted + (before - NOISELESS_DB)
        snr_db = np.minimum(before, wanted)
        had, has = 10 ** (-before / 10), 10 ** (-snr_db / 10)
        noise_power = ((has - had) / (1 + had))[:, None]  # a frame's power of 1 includes its noise
    turns = own(receivers.carrier_offset) / settings.data.samples_per_symbol
    gains, offsets = 10 ** (own(receivers.iq_imbalance_db) / 40), own(receivers.dc_offset)
    received, block = np.empty_like(frames.iq), max(1, _BLOCK_SAMPLES // length)
    for start in range(0, count, block):
        rows = slice(start, start + block)
        iq = frames.iq[rows]
        if receivers.carrier_offset:
            iq = iq * np.exp(2j * np.pi * turns[rows] * np.arange(length))
        if receivers.snr_db:
            noise = standard_normal(rng, 2 * iq.size).view(np.complex64).reshape(iq.shape)
            iq = unit_rms(iq + noise * np.sqrt(noise_power[rows] / 2))
        received[rows] = unit_rms(
            iq.real * gains[rows] + offsets[rows] + 1j * iq.imag / gains[rows]
        )
    return received, frames.labels, snr_db

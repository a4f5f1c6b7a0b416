"""What a transmitter sends: s(n), complex (frames, samples) of mean power 1."""

import math

import numpy as np

from flower_amc.settings import DataSettings
from flower_amc.signals.constellations import CONSTELLATIONS, FSK_TONES
from flower_amc.signals.pulses import SPAN_SYMBOLS, shape_pulses

_FSK_INDEX = 0.5  # tone spacing over symbol rate: the least that keeps tones orthogonal
_GMSK_SIGMA = math.sqrt(math.log(2)) / (2 * math.pi * 0.3)  # in symbols, for GSM's BT of 0.3
_FINE = 16  # samples a symbol, between which a straight line is off by less than -45 dB
_FRAMES_ALIKE = 8  # in a row have one rate and roll-off, and so are made together


def _on_symbol(
    modulation: str, shape: tuple[int, int], rate: int, roll_off: float, rng: np.random.Generator
) -> np.ndarray:
    """With `rate` samples a symbol, of which the first is on one."""
    frames, length = shape
    symbols = -(-length // rate)
    if modulation in FSK_TONES:
        tones = FSK_TONES[modulation]
        levels = 2 * rng.integers(tones, size=(frames, symbols)) - (tones - 1)
        steps = np.repeat(levels, rate, axis=1)[:, :length]
        if modulation == "GMSK":
            from scipy.ndimage import gaussian_filter1d  # slow to import

            steps = gaussian_filter1d(steps, _GMSK_SIGMA * rate, output=float)
        phase = np.cumsum(steps, axis=1) * (np.pi * _FSK_INDEX / rate)
        return np.exp(1j * phase).astype(np.complex64)
    if modulation == "OQPSK":  # Q lags by half a symbol; `rate` is even
        both = _on_symbol("QPSK", (frames, length + rate), rate, roll_off, rng)
        return both.real[:, rate:] + 1j * both.imag[:, rate // 2 : rate // 2 + length]
    points = CONSTELLATIONS[modulation]
    if rate == 1:
        return points[rng.integers(len(points), size=shape, dtype=np.uint8)]
    drawn = points[rng.integers(len(points), size=(frames, symbols + SPAN_SYMBOLS))]
    return np.ascontiguousarray(shape_pulses(drawn, rate, roll_off)[:, :length])


def _drawn_alike(
    frames: int, low: float, high: float | None, rng: np.random.Generator
) -> np.ndarray:
    if high is None:
        return np.full(frames, low)
    return rng.uniform(low, high, -(-frames // _FRAMES_ALIKE)).repeat(_FRAMES_ALIKE)[:frames]


def transmit(
    modulation: str, shape: tuple[int, int], data: DataSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """s(n), and each frame's samples a symbol."""
    (frames, length), least = shape, data.samples_per_symbol
    rates = _drawn_alike(frames, least, data.samples_per_symbol_max, rng)
    varies = data.samples_per_symbol_max or data.roll_off_max or data.start == "anywhere"
    if least == 1 or not (varies or modulation == "OQPSK"):
        return _on_symbol(modulation, shape, least, data.roll_off, rng), rates
    roll_offs = _drawn_alike(frames, data.roll_off, data.roll_off_max, rng)
    starts = rng.random((frames, 1)) * (data.start == "anywhere")
    sent = np.empty(shape, np.complex64)
    for first in range(0, frames, _FRAMES_ALIKE):
        rows = slice(first, first + _FRAMES_ALIKE)
        places = _FINE * (starts[rows] + np.arange(length) / rates[first])
        before, size = places.astype(int), (len(places), int(places.max()) + 2)
        fine = _on_symbol(modulation, size, _FINE, roll_offs[first], rng)
        left, right = (np.take_along_axis(fine, before + step, 1) for step in (0, 1))
        sent[rows] = left + (right - left) * (places - before).astype(np.float32)
    return sent, rates

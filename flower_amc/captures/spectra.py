"""What samples are, as far as that can be told without a model."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from flower_amc.captures.gaussian import is_gaussian

PROBE_SAMPLES = 1 << 17

_LEAST_ROWS, _MOST_BINS = 16, 4096
_LINE_BINS = 9  # a median over so many passes over a line of a Hann window
_LINE_HEIGHT = 6.0  # over that median
_LEAST_LINE = 1e-3  # of all the power
_RATE_BY_WIDTH = 0.9  # for root-raised-cosine pulses, within 8 % at any roll-off up to 0.7


class Occupied(NamedTuple):
    """In cycles a sample."""

    centre: float
    symbol_rate: float


def _rows(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Spectra of windows that overlap by half, and the window."""
    bins = 2 ** int(math.log2(min(_MOST_BINS, max(8, 2 * len(samples) / _LEAST_ROWS))))
    window = np.hanning(bins + 1)[:-1]
    rows = np.lib.stride_tricks.sliding_window_view(samples, bins)[:: bins // 2]
    return np.fft.fft(rows * window), window


def _densities(spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With and without lines."""
    power = np.mean(abs(spectra) ** 2, 0)
    return power, median_filter(power, _LINE_BINS, mode="wrap")


def occupied(samples: np.ndarray) -> Occupied | None:
    """The band that stands out of the noise, lines aside, if one does."""
    _, smooth = _densities(_rows(samples)[0])
    floor, peak = np.quantile(smooth, 0.2), smooth.max()
    if peak <= 3 * floor:
        return None
    above = np.where(smooth > floor + 0.05 * (peak - floor), smooth - floor, 0) / peak
    above[smooth < 1.6 * floor] = 0
    # The spectrum is a circle: turn its peak to the middle.
    places = (
        np.fft.fftfreq(len(above)) - np.fft.fftfreq(len(above))[smooth.argmax()] + 0.5
    ) % 1 - 0.5
    centre = np.fft.fftfreq(len(above))[smooth.argmax()] + np.average(places, weights=above)
    width = above.sum() ** 2 / (above**2).sum() / len(above)
    return Occupied(float((centre + 0.5) % 1 - 0.5), float(_RATE_BY_WIDTH * width))


def without_a_signal(samples: np.ndarray) -> Literal["noise", "tone"] | None:
    """What they are, unless something is modulated in them."""
    spectra, window = _rows(samples)
    power, smooth = _densities(spectra)
    peaks = (power > _LINE_HEIGHT * smooth) & (power > _LEAST_LINE * power.sum())
    lines = maximum_filter1d(peaks, 5, mode="wrap")
    if not lines.any():
        return "noise" if is_gaussian(samples[None]) else None
    if power[~lines].sum() < 0.01 * power.sum():
        return "tone"
    middle = slice(len(window) // 4, 3 * len(window) // 4)
    rest = np.fft.ifft(np.where(lines, 0, spectra))[:, middle] / window[middle]
    return "tone" if is_gaussian(rest.reshape(1, -1)) else None

"""What samples are, as far as that can be told without a model."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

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


def is_gaussian(frames: np.ndarray) -> bool:
    """As noise is, through any filter. No modulation has its fourth moments."""
    power = np.mean(abs(frames) ** 2, 1)
    frames = frames[power > 0] / np.sqrt(power[power > 0, None])
    if not frames.size:
        return True
    correlation = np.fft.ifft(np.mean(abs(np.fft.fft(frames)) ** 2, 0)) / frames.shape[1]
    by_chance = float(np.sum(abs(correlation) ** 4))
    error = math.sqrt(by_chance / frames.size)
    # Each frame was scaled by its own power, which takes this much off.
    expected = 2 / (1 + np.sum(abs(correlation) ** 2) / frames.shape[1])
    kurtosis = np.mean(abs(frames) ** 4) - expected
    fourfold = np.mean(abs(np.mean(frames**4, 1)) ** 2) * frames.shape[1] / (24 * by_chance)
    bound = min(0.3, max(0.04, 7 * error))  # 3.5 standard errors
    return bool(
        -bound < kurtosis < max(0.2, 14 * error) and fourfold < 1.5 + 8 / math.sqrt(len(frames))
    )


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

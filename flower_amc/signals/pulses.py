"""Root-raised-cosine pulse shaping."""

import numpy as np

SPAN_SYMBOLS = 16


def root_raised_cosine(samples_per_symbol: int, roll_off: float) -> np.ndarray:
    """Taps over SPAN_SYMBOLS symbols, scaled so that shaped symbols keep their mean power."""
    half = SPAN_SYMBOLS * samples_per_symbol // 2
    # The offset steps past the formula's removable singularities.
    t = np.arange(-half, half + 1) / samples_per_symbol + 1e-7
    top = np.sin(np.pi * t * (1 - roll_off)) + 4 * roll_off * t * np.cos(np.pi * t * (1 + roll_off))
    taps = top / (np.pi * t * (1 - (4 * roll_off * t) ** 2))
    return (taps * np.sqrt(samples_per_symbol / np.sum(taps**2))).astype(np.float32)


def shape_pulses(symbols: np.ndarray, samples_per_symbol: int, roll_off: float) -> np.ndarray:
    """(frames, symbols) to samples, without the filter's transient: sample 0 is on a symbol."""
    from scipy.signal import upfirdn  # slow to import, and most runs have no pulses

    taps = root_raised_cosine(samples_per_symbol, roll_off)
    samples = upfirdn(taps, symbols, up=samples_per_symbol, axis=1)
    return samples[:, len(taps) - 1 : symbols.shape[1] * samples_per_symbol]

"""Whether samples are Gaussian, as noise is through any filter, and as few modulations are."""

import math

import numpy as np

_STEADY_SAMPLES = 2048  # over which a carrier keeps its frequency


def _is_on_a_line(frames: np.ndarray, by_chance: float) -> bool:
    """As one real value on a carrier is, whatever its moments: its square has a spectral line."""
    length = min(frames.shape[1], _STEADY_SAMPLES)
    pieces = frames[:, : frames.shape[1] // length * length].reshape(-1, length)
    line = abs(np.fft.fft(pieces**2, 2 * length)).max(1).mean() / length
    of_noise = math.sqrt(2 * by_chance * math.log(2 * length) / length)
    return bool(line > np.clip(1.6 * of_noise, 0.3, 0.75))


def is_gaussian(frames: np.ndarray) -> bool:
    """Of complex (frames, samples), taken together."""
    power = np.mean(abs(frames) ** 2, 1)
    frames = frames[power > 0] / np.sqrt(power[power > 0, None])
    if not frames.size:
        return True
    count, length = frames.shape
    correlations = abs(np.fft.ifft(np.mean(abs(np.fft.fft(frames)) ** 2, 0))) / length
    squares, fourths = (float(np.sum(correlations**n)) for n in (2, 4))
    # Each frame was scaled by its own power, which takes a little off the 2.
    excess = np.mean(abs(frames) ** 4) - 2 / (1 + max(1.0, squares - 1 / count) / length)
    error = 2 * math.sqrt(fourths / frames.size)
    # A short burst at a low SNR must not pass for noise, though short noise then may for a signal.
    if not -min(0.25, max(0.04, 3.5 * error)) < excess < max(0.2, 7 * error):
        return False
    fourfold = np.mean(abs(np.mean(frames**4, 1)) ** 2) * length / (24 * fourths)
    return bool(fourfold < 1.5 + 8 / math.sqrt(count)) and not _is_on_a_line(frames, squares)

"""The maximum-likelihood classifier, which nothing beats when noise is the only impairment."""

from functools import lru_cache

import numpy as np

from flower_amc.signals.constellations import CONSTELLATIONS

_GRID = 512
_EXACT_SNR_DB = 25  # above it, the grid's cells are no longer small beside the noise


@lru_cache(maxsize=64)
def _log_density(modulation: str, snr_db: float) -> tuple[np.ndarray, float]:
    """A sample's log-likelihood, up to a constant, on a grid over ±extent; and that extent."""
    variance = 10 ** (-snr_db / 10)
    extent = 1.7 + 5 * np.sqrt(variance / 2)
    centres = ((np.arange(_GRID) + 0.5) / _GRID * 2 - 1)[:, None] * extent
    points = CONSTELLATIONS[modulation]
    along_i = np.exp(-((centres - points.real) ** 2) / variance)
    along_q = np.exp(-((centres - points.imag) ** 2) / variance)
    density = along_i @ along_q.T / len(points)
    return np.log(np.maximum(density, 1e-300)).astype(np.float32).ravel(), extent


def most_likely(frames: np.ndarray, snr_db: np.ndarray, modulations: tuple[str, ...]) -> np.ndarray:
    """The index of the likeliest modulation for each complex frame, given its true SNR."""
    scores = np.empty((len(frames), len(modulations)))
    for level in np.unique(snr_db):
        rows = snr_db == level
        tables = [_log_density(name, min(float(level), _EXACT_SNR_DB)) for name in modulations]
        scaled = frames[rows].view(np.float32) * np.float32(_GRID / 2 / tables[0][1]) + _GRID / 2
        bins = scaled.clip(0, _GRID - 1).astype(np.int32)
        cells = bins[:, ::2] * _GRID + bins[:, 1::2]
        for column, (table, _) in enumerate(tables):
            scores[rows, column] = table[cells].sum(axis=1, dtype=np.float64)
    return scores.argmax(axis=1)

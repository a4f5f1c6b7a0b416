"""Flat fading: the power gain h of Rayleigh and Rician paths, from uniform numbers."""

import numpy as np

from flower_amc.settings import Hop

SINUSOIDS = 64


def doppler_hz(coherence_s: float) -> float:
    """The largest Doppler shift, by the usual rule T_c = 0.423 / f_D."""
    return 0.423 / coherence_s


def _combined(hop: Hop, scattered: np.ndarray) -> np.ndarray:
    """Maximum-ratio combining over the last axis, scaled to a mean of 1."""
    k = hop.k_factor if hop.fading == "rician" else 0.0
    return (abs(k**0.5 + scattered) ** 2).mean(-1) / (k + 1)


def independent(hop: Hop, uniforms: np.ndarray) -> np.ndarray:
    """From uniforms (..., antennas, 2)."""
    radius, turns = np.sqrt(-np.log1p(-uniforms[..., 0])), uniforms[..., 1]
    return _combined(hop, radius * np.exp(2j * np.pi * turns))


def correlated(hop: Hop, uniforms: np.ndarray, at_s: float) -> np.ndarray:
    """Clarke's model, as a sum of sinusoids, from uniforms (..., antennas, SINUSOIDS + 1).

    The scattered field at two moments τ apart has the correlation J0(2π·f_D·τ).
    """
    assert hop.coherence_s
    angles = (np.arange(SINUSOIDS) + uniforms[..., :1]) * (np.pi / SINUSOIDS)
    turns = doppler_hz(hop.coherence_s) * at_s * np.cos(angles) + uniforms[..., 1:]
    phases = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)  # for the SIMD functions
    field = np.cos(phases).sum(-1, dtype=float) + 1j * np.sin(phases).sum(-1, dtype=float)
    return _combined(hop, field / SINUSOIDS**0.5)


def mean_inversion(hop: Hop) -> float:
    """E[1/h; h > floor]: the mean power that truncated channel inversion takes."""
    from scipy.special import exp1  # slow to import

    if hop.fading == "rayleigh":
        return float(exp1(hop.gain_floor))
    from scipy.stats import ncx2

    gains = ncx2.ppf((np.arange(2000) + 0.5) / 2000, 2, 2 * hop.k_factor) / (2 * hop.k_factor + 2)
    return float(np.mean((gains > hop.gain_floor) / gains))

"""Symbol alphabets, each of mean power 1."""

import numpy as np


def _ring(points: int, radius: float = 1.0, phase: float = 0.0) -> np.ndarray:
    return radius * np.exp(1j * (phase + 2 * np.pi * np.arange(points) / points))


def _levels(count: int) -> np.ndarray:
    return np.arange(1 - count, count, 2) + 0j


def _square(side: int) -> np.ndarray:
    return (_levels(side)[:, None] + 1j * _levels(side)).ravel()


_SHAPES = {
    "BPSK": _levels(2),
    "QPSK": _square(2),
    "8PSK": _ring(8),
    "PAM4": _levels(4),
    "16QAM": _square(4),
    "64QAM": _square(8),
    "256QAM": _square(16),
    "OOK": np.arange(2) + 0j,
    "4ASK": np.arange(4) + 0j,
    # Ring ratios of DVB-S2 at code rate 3/4.
    "16APSK": np.concatenate([_ring(4, 1, np.pi / 4), _ring(12, 2.85, np.pi / 12)]),
    "32APSK": np.concatenate(
        [_ring(4, 1, np.pi / 4), _ring(12, 2.84, np.pi / 12), _ring(16, 5.27)]
    ),
}

CONSTELLATIONS = {
    name: (points / np.sqrt(np.mean(np.abs(points) ** 2))).astype(np.complex64)
    for name, points in _SHAPES.items()
}
FSK_TONES = {"2FSK": 2, "4FSK": 4, "GMSK": 2}
MODULATIONS = (*CONSTELLATIONS, "OQPSK", *FSK_TONES)

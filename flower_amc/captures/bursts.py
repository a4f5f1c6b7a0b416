"""Where a capture is more than its receiver's own noise and DC offset."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from flower_amc.captures.spectra import PROBE_SAMPLES, occupied, without_a_signal
from flower_amc.data.formats.recordings import Stretch
from flower_amc.errors import InputError

_BLOCK = 64  # samples; bursts begin and end on one
_BLOCKS_A_READ = 1 << 13
_BLOCKS_OF_THE_FLOOR = 8
_LOUD = 2.5  # times the floor's power
_PAUSE_SYMBOLS = 24  # a shorter one is within a burst, as a run of zeros is in OOK
_LEAST_PAUSE_BLOCKS = 4


class Span(NamedTuple):
    stretch: Stretch
    is_idle: bool
    dc: complex  # the mean of its samples, or of the idle ones if there are any
    dc_is_the_receivers: bool  # or else it may be a carrier


def probe(read: Callable[[int, int], np.ndarray], start: int, stop: int) -> np.ndarray:
    """Samples from the middle."""
    first = max(start, (start + stop - PROBE_SAMPLES) // 2)
    return read(first, min(stop, first + PROBE_SAMPLES))


def _blocks(stretch: Stretch) -> tuple[np.ndarray, np.ndarray]:
    """Each block's mean and its variance."""
    means, variances = [], []
    for start in range(stretch.start, stretch.stop, _BLOCK * _BLOCKS_A_READ):
        samples = stretch.read(start, min(stretch.stop, start + _BLOCK * _BLOCKS_A_READ))
        if not np.isfinite(samples).all():
            place = start + np.isfinite(samples).argmin()
            raise InputError(f"{stretch.name}: sample {place} is NaN or infinite.")
        blocks = (
            np.pad(samples, (0, -len(samples) % _BLOCK), "reflect")
            .reshape(-1, _BLOCK)
            .astype(complex)
        )
        means.append(blocks.mean(1))
        variances.append(np.vecdot(blocks := blocks - means[-1][:, None], blocks).real / _BLOCK)
    return np.concatenate(means), np.concatenate(variances)


def _runs(mask: np.ndarray) -> np.ndarray:
    """Rows of a first block, and the one after the last."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def spans_of(stretch: Stretch) -> list[Span]:
    """Its bursts and pauses, in order. An annotation, or a signal that never pauses, is one."""
    means, variances = _blocks(stretch)
    whole = [
        Span(stretch, False, complex(means[variances > 0].mean() if variances.any() else 0), False)
    ]
    if stretch.annotated or len(means) < 2 * _BLOCKS_OF_THE_FLOOR:
        return whole
    steady = uniform_filter1d(variances, _BLOCKS_OF_THE_FLOOR).clip(0)
    calm = steady <= 1.5 * np.quantile(steady, 0.01)
    dc = complex(np.median(means[calm].real), np.median(means[calm].imag))
    power = variances + abs(means - dc) ** 2
    level = uniform_filter1d(power, _BLOCKS_OF_THE_FLOOR)
    loud = _runs(power > max(_LOUD * np.quantile(level, 0.01), 1e-9 * level.max()))
    if not len(loud):
        return whole

    def part(first: int, last: int) -> Stretch:
        start, stop = (min(stretch.stop, stretch.start + int(at) * _BLOCK) for at in (first, last))
        return replace(stretch, start=start, stop=stop)

    middle, reach = int(level.argmax()), PROBE_SAMPLES // _BLOCK // 4
    around = part(max(0, middle - reach), middle + reach)
    band = occupied(stretch.read(around.start, around.stop) - dc)
    least = max(_LEAST_PAUSE_BLOCKS, _PAUSE_SYMBOLS / band.symbol_rate / _BLOCK if band else 0)
    pauses = np.concatenate([[0], loud.ravel(), [len(power)]]).reshape(-1, 2)
    pauses = pauses[pauses[:, 1] - pauses[:, 0] >= least]
    if not len(pauses):
        return whole
    longest = part(*pauses[np.diff(pauses).argmax()])
    quiet = probe(stretch.read, longest.start + _BLOCK, longest.stop - _BLOCK)
    # A signal that only fades has no pause. Noise of a bit or two is far from Gaussian.
    is_far_below = np.var(quiet) < 0.01 * level.max()
    if not (is_far_below or without_a_signal(quiet - quiet.mean())):
        return whole
    edges = [0, *pauses.ravel().tolist(), len(power)]
    return [
        Span(part(first, last), bool(at % 2), complex(quiet.mean()), True)
        for at, (first, last) in enumerate(itertools.pairwise(edges))
        if first < last
    ]

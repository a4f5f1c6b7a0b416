"""Where a capture is more than its receiver's own noise and DC offset."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from flower_amc.captures.spectra import PROBE_SAMPLES, occupied, without_a_signal
from flower_amc.data.formats.recordings import Stretch
from flower_amc.errors import InputError

_LEAST_BLOCK = 64  # samples; bursts begin and end on one
_MOST_BLOCKS = 1 << 18
_SAMPLES_A_READ = 1 << 18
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


class _Blocks(NamedTuple):
    """A stretch, summed up."""

    stretch: Stretch
    size: int
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, stretch: Stretch) -> "_Blocks":
        size = _LEAST_BLOCK * (1 + (stretch.stop - stretch.start) // (_LEAST_BLOCK * _MOST_BLOCKS))
        means, variances, step = [], [], size * max(1, _SAMPLES_A_READ // size)
        for start in range(stretch.start, stretch.stop, step):
            samples = stretch.read(start, min(stretch.stop, start + step))
            if not np.isfinite(samples).all():
                place = start + np.isfinite(samples).argmin()
                raise InputError(f"{stretch.name}: sample {place} is NaN or infinite.")
            blocks = np.pad(samples, (0, -len(samples) % size), "reflect").reshape(-1, size)
            means.append(blocks.mean(1, complex))
            rest = blocks - means[-1][:, None]
            variances.append(np.vecdot(rest, rest).real / size)
        return cls(stretch, size, np.concatenate(means), np.concatenate(variances))

    def part(self, first: int, last: int) -> "_Blocks":
        own, rows = self.stretch, slice(first, last)
        start, stop = (min(own.stop, own.start + int(at) * self.size) for at in (first, last))
        return _Blocks(
            replace(own, start=start, stop=stop), self.size, self.means[rows], self.variances[rows]
        )

    def probe(self) -> np.ndarray:
        return probe(self.stretch.read, self.stretch.start, self.stretch.stop)


def _pauses(blocks: _Blocks) -> tuple[list[int], complex | None] | None:
    """The blocks at which they begin and end in turn, and their mean unless they are zeros."""
    _, size, means, variances = blocks
    if len(means) < 2 * _BLOCKS_OF_THE_FLOOR:
        return None
    steady = uniform_filter1d(variances, _BLOCKS_OF_THE_FLOOR).clip(0)
    calm = steady <= 1.5 * np.quantile(steady, 0.01)
    dc = complex(np.median(means[calm].real), np.median(means[calm].imag))
    power = variances + abs(means - dc) ** 2
    level = uniform_filter1d(power, _BLOCKS_OF_THE_FLOOR)
    is_quiet = power <= max(_LOUD * np.quantile(level, 0.01), 1e-9 * level.max())
    if is_quiet.all():
        return None
    peak, reach = int(level.argmax()), 1 + PROBE_SAMPLES // size // 4
    band = occupied(blocks.part(max(0, peak - reach), peak + reach).probe() - dc)
    least = max(_LEAST_PAUSE_BLOCKS, _PAUSE_SYMBOLS / band.symbol_rate / size if band else 0)
    pauses = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2)
    pauses = pauses[pauses[:, 1] - pauses[:, 0] >= least]
    is_idle = np.repeat(
        np.arange(pauses.size + 1) % 2 == 1, np.diff(pauses.ravel(), prepend=0, append=len(power))
    )
    if not len(pauses) or power[~is_idle].mean() < _LOUD * power[is_idle].mean():
        return None
    first, last = pauses[np.diff(pauses).argmax()]
    quiet = blocks.part(first + 1, last - 1).probe()
    # A signal that only fades has no pause. Noise of a bit or two is far from Gaussian.
    if np.var(quiet) > 0.01 * level.max() and not without_a_signal(quiet - quiet.mean()):
        return None
    return pauses.ravel().tolist(), complex(quiet.mean()) if quiet.any() else None


def _spans(blocks: _Blocks, receivers_dc: complex | None, searches: int) -> Iterator[Span]:
    if not (found := searches and _pauses(blocks)):
        heard = blocks.means[blocks.variances > 0]
        dc = complex(heard.mean() if len(heard) else 0) if receivers_dc is None else receivers_dc
        yield Span(blocks.stretch, False, dc, receivers_dc is not None)
        return
    for at, (first, last) in enumerate(itertools.pairwise([0, *found[0], len(blocks.means)])):
        if at % 2:
            yield Span(blocks.part(first, last).stretch, True, 0, False)
        elif first < last:
            yield from _spans(blocks.part(first, last), found[1], searches - 1)


def spans_of(stretch: Stretch) -> Iterator[Span]:
    """Its bursts and pauses, in order. An annotation, or a signal that never pauses, is one.

    Each burst is searched once more: beside a receiver's silent start, all the rest looks like one.
    """
    if stretch.stop > stretch.start:
        yield from _spans(_Blocks.of(stretch), None, 0 if stretch.annotated else 2)

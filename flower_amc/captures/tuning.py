"""A burst without its receiver's DC offset, at the centre and the rate that a model knows."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from flower_amc.captures.bursts import Span, probe
from flower_amc.captures.spectra import occupied
from flower_amc.data.formats.catalog import RATE_TOLERANCE
from flower_amc.data.formats.recordings import Stretch
from flower_amc.settings import DataSettings

_FILTER_REACH = 10  # resample_poly's, in samples of the lower rate
_MOST_RATIO = 1000
# Over the rest of the signal, in amplitude: OOK has 1, 4ASK 1.34, and AM any more.
_WEAKEST_CARRIER, _STRONGEST_GENERATED = 0.8, 1.6
# By its spectrum, a symbol of GMSK seems half as long again, and one of 4FSK half as long.
_SEEMS_SHORTER, _SEEMS_LONGER = 2.2, 1.6


@dataclass(frozen=True)
class Tuned:
    stretch: Stretch
    shift: float = 0.0  # cycles a sample, taken off
    ratio: Fraction = Fraction(1)  # of its samples to the stretch's

    def __len__(self) -> int:
        return int((self.stretch.stop - self.stretch.start) * self.ratio)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Counted from its beginning. It gives the same samples in whatever pieces it is read."""
        (up, down), own = self.ratio.as_integer_ratio(), self.stretch
        reach = 0 if up == down else _FILTER_REACH * max(up, down) // up + 1
        first = max(0, start * down // up - reach) // down * down
        last = min(own.stop - own.start, -(-stop * down // up) + reach)
        samples = own.baseband(own.start + first, own.start + last)
        if self.shift:
            samples = samples * np.exp(-2j * np.pi * self.shift * np.arange(first, last))
        if up != down:
            from scipy.signal import resample_poly  # slow to import

            samples = resample_poly(samples, up, down)
        return samples[start - first // down * up :][: stop - start]


def _is_a_carrier(dc: complex, samples: np.ndarray, strongest: float) -> bool:
    """Of amplitude modulation, whose levels lie on one line with it, on one side of zero."""
    rest = (samples - dc) * np.exp(-1j * np.angle(dc))
    along = np.mean(rest**2)
    if abs(along) <= 0.3 * np.mean(abs(rest) ** 2) or abs(np.angle(along)) > 0.3:
        return False
    return bool(_WEAKEST_CARRIER < abs(dc) / abs(along) ** 0.5 < strongest)


def with_and_without_dc(span: Span, data: DataSettings) -> list[Stretch]:
    """The likelier first. A mean that is no more than chance is left alone."""
    stretch, dc = span.stretch, span.dc
    samples = probe(stretch.read, stretch.start, stretch.stop)
    if abs(dc) ** 2 <= 1e-3 * np.mean(abs(samples) ** 2):
        return [stretch]
    freed = replace(stretch, read=lambda start, stop: stretch.read(start, stop) - dc)
    strongest = _STRONGEST_GENERATED if data.source == "synthetic" else np.inf
    if span.dc_is_the_receivers or not _is_a_carrier(dc, samples, strongest):
        return [freed, stretch]
    return [stretch, freed]


def _simplest(ratio: float, within: float) -> Fraction:
    ratio = min(_MOST_RATIO, max(1 / _MOST_RATIO, ratio))
    tries = (Fraction(ratio).limit_denominator(2**n) for n in range(24))
    return next(each for each in tries if abs(each / ratio - 1) <= within)


def to_rate(stretch: Stretch, rate_hz: float | None) -> Tuned:
    """Where both know theirs."""
    if not (rate_hz and stretch.rate_hz):
        return Tuned(stretch)
    return Tuned(stretch, ratio=_simplest(rate_hz / stretch.rate_hz, RATE_TOLERANCE))


def to_pulses(stretch: Stretch, data: DataSettings) -> Tuned:
    """To the generator's samples a symbol. A model that met no carrier offset gets no shift."""
    band = occupied(probe(stretch.baseband, stretch.start, stretch.stop))
    if band is None:
        return Tuned(stretch)
    least, most, seen = data.samples_per_symbol, data.samples_per_symbol_max, 1 / band.symbol_rate
    is_off = abs(band.centre) * seen > data.carrier_offset / 2 > 0
    shift = band.centre if is_off else 0.0
    if not most and least / _SEEMS_SHORTER < seen < least * _SEEMS_LONGER:
        return Tuned(stretch, shift)
    wanted = (least + 1.5 * most) / 2.5 if most else least
    return Tuned(stretch, shift, _simplest(wanted / seen, 0.03))

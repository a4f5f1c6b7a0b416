"""Cut long recordings into frames. A burst is first moved to baseband and filtered."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from flower_amc.data.formats.catalog import Catalog, index_labels, listed, one_rate
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

DEFAULT_FRAME_LENGTH = 1024
MOST_FRAMES = 100_000_000
_MOST_REACH = 2048


@dataclass(frozen=True)
class Stretch:
    """Samples `start` to `stop` of one recording, all of one class."""

    recording: int
    read: Callable[[int, int], np.ndarray]  # from, to
    start: int
    stop: int
    label: str | None
    band: tuple[float, float] | None = None  # centre and width, in cycles a sample
    name: str = ""  # of its recording
    rate_hz: float | None = None
    annotated: bool = False  # or else it is all of a capture
    edges_hz: tuple[float, float] | None = None  # of the band, as they were annotated
    sigmf: Mapping[str, Any] | None = None  # metadata that would describe its recording

    @property
    def reach(self) -> int:
        """Half its filter's length, for a transition a quarter of the band wide."""
        return min(_MOST_REACH, int(7 / self.band[1])) if self.band and self.band[1] < 0.85 else 0

    @cached_property
    def _taps(self) -> np.ndarray:
        assert self.band
        times = np.arange(-self.reach, self.reach + 1)
        taps = np.sinc(1.15 * self.band[1] * times) * np.hamming(len(times))
        return taps / taps.sum()

    def baseband(self, start: int, stop: int) -> np.ndarray:
        if self.band is None:
            return self.read(start, stop)
        low, high = max(self.start, start - self.reach), min(self.stop, stop + self.reach)
        samples = self.read(low, high) * np.exp(-2j * np.pi * self.band[0] * np.arange(low, high))
        if self.reach:
            from scipy.signal import oaconvolve  # slow to import

            samples = oaconvolve(samples, self._taps)[self.reach :]
        return samples[start - low : stop - low]


def in_memory(samples: np.ndarray, name: str, label: str | None = None) -> Stretch:
    return Stretch(0, lambda start, stop: samples[start:stop], 0, len(samples), label, name=name)


def _one_number_for_copies(stretches: Sequence[Stretch]) -> dict[int, int]:
    """A recording that is there twice, say packed and unpacked, must stay in one part."""
    numbers: dict[int, int] = {}
    by_content: dict[tuple[int, int, bytes], int] = {}
    for stretch in stretches:
        if stretch.recording not in numbers:
            middle = (stretch.start + stretch.stop) // 2
            probe = stretch.read(middle, min(stretch.stop, middle + 256)).tobytes()
            key = stretch.start, stretch.stop, probe
            numbers[stretch.recording] = by_content.setdefault(key, stretch.recording)
    return numbers


def cut_into_frames(path: Path, stretches: Sequence[Stretch], data: DataSettings) -> Catalog:
    length = data.frame_length or DEFAULT_FRAME_LENGTH
    usable = [stretch for stretch in stretches if stretch.stop - stretch.start >= length]
    if not usable:
        longest = max((stretch.stop - stretch.start for stretch in stretches), default=0)
        raise InputError(
            f"its longest stretch has {longest} samples, but data.frame-length is {length}."
        )
    used = {stretch.name for stretch in usable}
    if short := [name for name in dict.fromkeys(s.name for s in stretches) if name not in used]:
        logging.getLogger(__name__).warning("Shorter than a frame, in %s: %s.", path, listed(short))
    counts = np.array([(stretch.stop - stretch.start) // length for stretch in usable])
    if counts.sum() > MOST_FRAMES:
        raise InputError(f"it has more than {MOST_FRAMES:,} frames. Raise data.frame-length.")
    owners = np.repeat(np.arange(len(usable), dtype=np.int32), counts)
    starts = np.concatenate(
        [s.start + length * np.arange(n) for s, n in zip(usable, counts, strict=True)]
    )

    def read(rows: np.ndarray) -> np.ndarray:
        breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(owners[rows]) != 0)) + 1
        pieces = [
            usable[owners[run[0]]].baseband(int(starts[run[0]]), int(starts[run[-1]]) + length)
            for run in np.split(rows, breaks)
        ]
        return np.concatenate(pieces).reshape(len(rows), length)

    recording_of = _one_number_for_copies(usable)
    classes, labels = index_labels([stretch.label for stretch in usable])
    return Catalog(
        path,
        classes,
        labels[owners],
        np.broadcast_to(np.nan, len(owners)),
        length,
        read,
        recordings=np.array([recording_of[stretch.recording] for stretch in usable], np.int32)[
            owners
        ],
        starts=starts,
        reach=max(stretch.reach for stretch in usable),
        stretches=stretches,
        rate_hz=one_rate({stretch.name: stretch.rate_hz for stretch in usable}),
    )

"""Interleaved samples in a file, by SigMF's names for their types."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flower_amc.errors import InputError

_PROBE_SAMPLES = 1 << 14
_NAME = re.compile(r"([cr])(?:([iu]8)(?:_[lb]e)?|(f32|f64|[iu]16|[iu]32)_([lb])e)")


@dataclass(frozen=True)
class SampleType:
    part: np.dtype
    parts: int  # 2 if complex

    @classmethod
    def named(cls, name: str) -> "SampleType":
        match = _NAME.fullmatch(name)
        if match is None:
            raise InputError(f"'{name}' is no sample type. Examples: cf32_le, ci16_le, cu8.")
        number, order = match[2] or match[3], ">" if match[4] == "b" else "<"
        return cls(np.dtype(f"{order}{number[0]}{int(number[1:]) // 8}"), 1 + (match[1] == "c"))

    @property
    def size(self) -> int:
        return self.parts * self.part.itemsize

    def count_in(self, size_bytes: int, name: str) -> int:
        if size_bytes < 0 or size_bytes % self.size:
            raise InputError(
                f"{name} is truncated: it is no whole number of {self.size}-byte samples."
            )
        return size_bytes // self.size

    def reader(self, path: Path, first_byte: int) -> Callable[[int, int], np.ndarray]:
        return lambda start, stop: self.read(path, first_byte + start * self.size, stop - start)

    def is_implausible(self, read: Callable[[int, int], np.ndarray], start: int, stop: int) -> bool:
        """Other types read as floats span far more magnitudes than a receiver, or absurd ones."""
        if self.part.kind != "f":
            return False
        middle = max(start, (start + stop - _PROBE_SAMPLES) // 2)
        samples = read(middle, min(stop, middle + _PROBE_SAMPLES))
        sizes = np.abs(samples.view(samples.real.dtype))
        sizes = np.nan_to_num(sizes[sizes != 0], nan=1e30, posinf=1e30)
        if not len(sizes):
            return False
        tiny = (
            np.mean(sizes < np.finfo(self.part).tiny) > 0.05
            or np.quantile(sizes, 0.5, method="lower") < 1e-25
        )
        return bool(tiny or np.mean(sizes > 1e15) > 0.02)

    def read(self, path: Path, offset_bytes: int, count: int) -> np.ndarray:
        raw = np.fromfile(path, self.part, count * self.parts, offset=offset_bytes)
        values = raw.astype(np.result_type(self.part.newbyteorder("="), np.float32), copy=False)
        if self.part.kind == "u":
            values -= np.iinfo(self.part).max / 2
        return values.view(np.result_type(values, np.complex64)) if self.parts == 2 else values + 0j

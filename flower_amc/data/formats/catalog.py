"""What a file holds, known before its samples are read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flower_amc.data.frames import unit_rms
from flower_amc.data.names import natural_order, spelling_free
from flower_amc.errors import InputError

if TYPE_CHECKING:
    from flower_amc.data.formats.recordings import Stretch

UNLABELLED = -1
MOST_CLASSES = 1000
RATE_TOLERANCE = 0.001  # a receiver may state the rate that its clock really has


class NoSamples(InputError):
    """A file of another kind, such as notes or sound. A folder may hold some."""


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


@contextmanager
def explained(file: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    except Exception as error:  # each library has its own for a damaged file
        raise InputError(f"{file} is truncated, damaged or not of its format: {error}") from error


def one_rate(rates_hz: Mapping[str, float | None]) -> float | None:
    """That of all which are named, as far as they know it."""
    known = {rate: name for name, rate in rates_hz.items() if rate}
    if known and max(known) > min(known) * (1 + RATE_TOLERANCE):
        low, high = (f"{known[rate]} has {rate / 1e6:g} MS/s" for rate in (min(known), max(known)))
        raise InputError(f"The sample rates differ: {low}, but {high}. Resample them to one.")
    return min(known, default=None)


@dataclass(frozen=True)
class Catalog:
    path: Path
    classes: tuple[str, ...]
    labels: np.ndarray  # an index into `classes` a frame, or UNLABELLED
    snr_db: np.ndarray  # NaN where unknown
    frame_length: int
    read: Callable[[np.ndarray], np.ndarray]  # ascending rows to complex (rows, frame_length)
    # For frames cut from recordings: which one, and the first sample.
    recordings: np.ndarray | None = None
    starts: np.ndarray | None = None
    reach: int = 0  # samples beyond its ends that filtering mixes into a frame
    stretches: Sequence["Stretch"] = ()  # that they were cut from, with those that are too short
    rate_hz: float | None = None  # of sampling
    raw_shape: tuple[int, ...] = ()  # if frames are read as they are; `frame_length` is their size

    def __len__(self) -> int:
        return len(self.labels)

    def frames(self, rows: np.ndarray) -> np.ndarray:
        """Ascending `rows`, checked, and at unit RMS unless they are raw."""
        try:
            with np.errstate(all="ignore"):
                samples = self.read(rows)
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path} is truncated or damaged: {error}") from error
        broken = ~np.isfinite(samples).reshape(len(samples), -1).all(axis=1)
        if broken.any():
            raise InputError(
                f"{self.path}: frame {rows[broken.argmax()]} has NaN or infinite samples."
            )
        return samples if self.raw_shape else unit_rms(samples)


def index_labels(names: list[str | None]) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes among `names`, one for all spellings of each, and each name's index."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if name and name.strip():
            spellings.setdefault(spelling_free(name), name.strip())
        if len(spellings) > MOST_CLASSES:
            raise InputError(
                f"its labels name more than {MOST_CLASSES} classes, which is the limit."
            )
    classes = tuple(natural_order(spellings.values()))
    index = {spelling_free(name): at for at, name in enumerate(classes)}
    known = {name: index.get(spelling_free(name or ""), UNLABELLED) for name in set(names)}
    return classes, np.array([known[name] for name in names], np.int64)

"""Split a file's frames 70/10/20 by class, so that no sample is in two parts."""

import numpy as np

from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.frames import SHARES, part_sizes
from flower_amc.data.overlaps import Overlaps, near

TRAIN, VALIDATION, TEST = range(3)
DROPPED = -1

_TRIES = 20
_SMALL_RUN = 0.03  # of a class: such frames can follow one of theirs without skewing the parts


def strata(catalog: Catalog, rows: np.ndarray) -> np.ndarray:
    """A number for each pair of class and SNR, the SNR rounded to 1 dB."""
    levels = np.unique(np.nan_to_num(catalog.snr_db[rows]).round(), return_inverse=True)[1]
    return catalog.labels[rows] * (levels.max() + 1) + levels


def evenly_mixed(groups: np.ndarray, order: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions in an order whose every prefix has its share of each group, taken in `order`."""
    order = order[np.argsort(groups[order], kind="stable")]
    sizes = np.unique(groups, return_counts=True)[1]
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    place = (rank + np.repeat(rng.random(len(sizes)), sizes)) / np.repeat(sizes, sizes)
    return order[np.argsort(place, kind="stable")]


def _by_frame(
    catalog: Catalog, rows: np.ndarray, order: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    mixed, labels = evenly_mixed(strata(catalog, rows), order, rng), catalog.labels[rows]
    parts = np.empty(len(rows), int)
    for label in np.unique(labels):
        members = mixed[labels[mixed] == label]
        parts[members] = np.repeat([TRAIN, VALIDATION, TEST], part_sizes(len(members)))
    return parts


def _by_recording(
    labels: np.ndarray, recordings: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Whole recordings to each part, or None if that leaves a part without some class."""
    labels, recordings = (np.unique(each, return_inverse=True)[1] for each in (labels, recordings))
    held = np.zeros((recordings.max() + 1, labels.max() + 1))
    np.add.at(held, (recordings, labels), 1)
    held /= held.sum(0)
    wanted, best, least_error = np.array(list(SHARES.values()))[:, None], None, np.inf
    for _ in range(_TRIES if (held > 0).sum(0).min() >= 3 else 0):
        filled, parts = np.zeros((3, held.shape[1])), np.empty(len(held), int)
        for recording in rng.permutation(len(held)):
            # The part that lacks its classes most; one that has none of a class comes first.
            need = (wanted - filled + (filled == 0)) @ held[recording]
            parts[recording] = need.argmax()
            filled[need.argmax()] += held[recording]
        error = np.abs(filled - wanted).max() if filled.all() else np.inf
        if error < least_error:
            best, least_error = parts[recordings], error
        if least_error < 0.02:
            break
    return best


def _without_touching(parts: np.ndarray, times: np.ndarray, span: int) -> np.ndarray:
    """Drop the frames that start within `span` of a later part's."""
    for part in (VALIDATION, TRAIN):
        parts[(parts == part) & near(times, times[parts > part], span)] = DROPPED
    return parts


def _by_place(
    catalog: Catalog,
    rows: np.ndarray,
    recordings: np.ndarray,
    starts: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    # A run of stored frames has one SNR, and each part must have its share of those.
    kinds = strata(catalog, rows) if catalog.recordings is None else catalog.labels[rows]
    parts = _by_recording(kinds, recordings, rng)
    if parts is not None:
        return parts
    # Too few recordings: split in time, and drop the frames that touch a later part's.
    span = catalog.frame_length + 2 * catalog.reach
    times = recordings * (starts.max() + span) + starts
    parts = _by_frame(catalog, rows, np.argsort(times, kind="stable"), rng)
    return _without_touching(parts, times, span)


def assign_parts(
    catalog: Catalog, rows: np.ndarray, rng: np.random.Generator, overlaps: Overlaps | None = None
) -> np.ndarray:
    """TRAIN, VALIDATION, TEST or DROPPED for each of `rows`."""
    if catalog.recordings is not None and catalog.starts is not None:
        recordings = catalog.recordings[rows].astype(np.int64)
        parts = _by_place(catalog, rows, recordings, catalog.starts[rows], rng)
    elif (
        overlaps
        and overlaps.largest_run > _SMALL_RUN * np.unique_counts(catalog.labels[rows])[1].min()
    ):
        parts = _by_place(catalog, rows, overlaps.runs, overlaps.starts, rng)
    else:
        parts = _by_frame(catalog, rows, rng.permutation(len(rows)), rng)
        parts = parts[overlaps.runs] if overlaps else parts
    return _without_touching(parts, overlaps.times, overlaps.length) if overlaps else parts

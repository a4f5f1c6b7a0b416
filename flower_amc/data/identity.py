"""Which frames a model has seen, in a form that outlasts a file's order, gain and additions."""

import hashlib
from collections.abc import Mapping

import numpy as np

from flower_amc.data.frames import Dataset, Frames

_BLOCK_SAMPLES = 1 << 19
_FOREVER = 1 << 62

Seen = Mapping[str, np.ndarray]


def fingerprints(iq: np.ndarray) -> np.ndarray:
    """64 bits a frame, from which of its values lie above its median: no gain changes that.

    A raw frame is known by its very values.
    """
    if not np.iscomplexobj(iq):
        exact = (hashlib.blake2b(frame.tobytes(), digest_size=8).digest() for frame in iq)
        return np.frombuffer(b"".join(exact), np.int64)
    found, block = [], max(1, _BLOCK_SAMPLES // iq.shape[1])
    for start in range(0, len(iq), block):
        values = np.ascontiguousarray(iq[start : start + block]).view(np.float32)
        middle = values.shape[1] // 2
        above = values > np.partition(values, middle, axis=1)[:, middle, None]
        found += [
            hashlib.blake2b(row, digest_size=8).digest() for row in np.packbits(above, axis=1)
        ]
    return np.frombuffer(b"".join(found), np.int64)


def seen_in_training(dataset: Dataset) -> Seen:
    """The frames of the run's parts, and the stretch of each recording that training covered."""
    seen = {"train": fingerprints(dataset.train.iq), "test": fingerprints(dataset.test.iq)}
    if dataset.places is None:
        return seen
    recordings, starts = dataset.places["train"].T
    names, index = np.unique(recordings, return_inverse=True)
    first, last = np.full(len(names), _FOREVER), np.full(len(names), -_FOREVER)
    np.minimum.at(first, index, starts - dataset.span)
    np.maximum.at(last, index, starts + dataset.span)
    whole = ~np.isin(
        names, np.concatenate([dataset.places[p][:, 0] for p in ("validation", "test")])
    )
    first[whole], last[whole] = -_FOREVER, _FOREVER
    return seen | {"recordings": names, "first": first, "last": last}


def unseen_test_frames(dataset: Dataset, seen: Seen) -> Frames:
    test, own = dataset.test, fingerprints(dataset.test.iq)
    known = np.isin(own, seen["train"])
    if dataset.places is not None and "recordings" in seen:
        recordings, starts = dataset.places["test"].T
        at = np.searchsorted(seen["recordings"], recordings).clip(max=len(seen["recordings"]) - 1)
        covered = (seen["first"][at] < starts) & (starts < seen["last"][at])
        known |= (seen["recordings"][at] == recordings) & covered
    new = ~known | np.isin(own, seen["test"])
    return test[new]

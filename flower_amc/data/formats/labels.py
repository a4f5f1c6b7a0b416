"""Arrays of labels and SNRs: names, numbers or one-hot rows."""

from typing import Any

import numpy as np

from flower_amc.data.formats.catalog import MOST_CLASSES, UNLABELLED, index_labels
from flower_amc.errors import InputError

_LABEL_BLOCK = 1 << 16


def label_text(value: Any) -> str:
    if isinstance(value, float):
        if not value.is_integer():
            raise InputError(f"the label {value} is neither a name nor a whole number.")
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def _one_hot(labels: Any, frames: int) -> np.ndarray:
    """Each row's column, read in blocks. A row of zeros has no label."""
    labels = labels if labels.shape[0] == frames else np.asarray(labels).T
    if labels.dtype.kind not in "biuf" or labels.shape[1] > MOST_CLASSES:
        raise InputError(
            f"its labels of shape {labels.shape} are neither names, numbers nor one-hot."
        )
    columns = np.empty(frames, np.int64)
    for start in range(0, frames, _LABEL_BLOCK):
        block = labels[start : start + _LABEL_BLOCK]
        rows, hot = np.nonzero(block)
        if np.any(rows[1:] == rows[:-1]) or np.any(block[rows, hot] != 1):
            raise InputError(f"its labels of shape {labels.shape} are not one-hot.")
        columns[start : start + len(block)] = UNLABELLED
        columns[start + rows] = hot
    return columns


def is_vector(array: Any) -> bool:
    return sum(size > 1 for size in array.shape) <= 1


def indexed_labels(labels: Any, frames: int, names: Any) -> tuple[tuple[str, ...], np.ndarray]:
    if labels is None:
        return (), np.full(frames, UNLABELLED)
    one_hot = not is_vector(labels) or labels.size != frames
    values = _one_hot(labels, frames) if one_hot else np.asarray(labels).ravel()
    distinct, inverse = np.unique(values, return_inverse=True)
    texts: list[str | None] = [
        None if one_hot and v == UNLABELLED else label_text(v) for v in distinct.tolist()
    ]
    if names is not None and values.dtype.kind in "iuf":
        listed = [label_text(name) for name in np.asarray(names).ravel().tolist()]
        numbers = [int(text) for text in texts if text]
        first = int(not one_hot and max(numbers) == len(listed))  # MATLAB counts from 1
        fits = first <= min(numbers, default=0) and max(numbers, default=0) < len(listed) + first
        if not fits or not (one_hot or first or 0 in numbers):
            raise InputError(
                f"its labels do not show how they index its {len(listed)} class names."
            )
        texts = [text and listed[int(text) - first] for text in texts]
    classes, index = index_labels(texts)
    return classes, index[inverse]


def listed_snrs(snrs: Any, frames: int) -> np.ndarray:
    if snrs is None:
        return np.full(frames, np.nan)
    if snrs.size not in (1, frames):
        raise InputError(f"it has {snrs.size} SNRs for {frames} frames.")
    return np.broadcast_to(np.asarray(snrs).astype(float).ravel().round(4), frames)

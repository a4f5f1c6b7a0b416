"""A catalog from named arrays, whichever container they came in."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flower_amc.data.formats.catalog import MOST_CLASSES, UNLABELLED, Catalog, index_labels
from flower_amc.data.formats.recordings import Stretch, cut_into_frames
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

_FRAMES = ("x", "frames", "iq", "data", "samples", "signals")
_LABELS = ("y", "labels", "label")
_SNRS = ("snr", "snrs", "snr_db", "z")
_CLASS_NAMES = ("classes", "class_names")
_LEAST_SAMPLES = 8
_LABEL_BLOCK = 1 << 16


def _find(arrays: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        found = [key for key in arrays if key.lower() == name]
        if len(found) > 1:
            raise InputError(f"it has both {' and '.join(found)}. Keep one.")
        if found:
            return arrays[found[0]]
    return None


def _samples_of(arrays: Mapping[str, Any], data: DataSettings) -> Any:
    if data.variable:
        samples = arrays.get(data.variable)
    else:
        samples = next(iter(arrays.values())) if len(arrays) == 1 else _find(arrays, _FRAMES)
    if samples is None:
        raise InputError(
            f"it has no array '{data.variable or 'X'}' of frames, only {', '.join(arrays)}. "
            "Set data.variable to the one that holds them."
        )
    if samples.dtype.kind not in "iufc" and samples.dtype.names is None:
        raise InputError(f"its frames are of type {samples.dtype}, not numbers.")
    return samples


def as_complex(values: np.ndarray) -> np.ndarray:
    """MATLAB's v7.3 stores complex numbers as (real, imag) records."""
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def _layout(samples: Any, counts: set[int], asked: str | None, frames_first: bool) -> str:
    """The order of the axes: N frames, L samples and, for real arrays, C for I and Q."""
    letters = "NL" if samples.dtype.kind == "c" or samples.dtype.names else "NLC"
    fitting = []
    for order in (
        map("".join, itertools.permutations(letters)) if len(letters) == samples.ndim else ()
    ):
        size = dict(zip(order, samples.shape, strict=True))
        if (
            size.get("C", 2) == 2
            and size["L"] >= _LEAST_SAMPLES
            and (not counts or size["N"] in counts)
        ):
            fitting.append(order)
    if asked:
        fitting = [order for order in fitting if order == asked.upper()]
    elif frames_first:
        fitting = [order for order in fitting if order[0] == "N"] or fitting
    about = f"its frames are {samples.dtype} of shape {samples.shape}"
    about += f", with {' or '.join(map(str, counts))} labels" if counts else ""
    if not fitting:
        usual = "complex (N, L), or real (N, 2, L) or (N, L, 2)"
        raise InputError(
            f"{about}. Expected {f'data.layout={asked}' if asked else usual}, "
            f"with L at least {_LEAST_SAMPLES} and a label for each of the N frames. "
            "For other data than radio frames, set data.view=raw."
        )
    if len(fitting) > 1:
        raise InputError(f"{about}, which is ambiguous. Set data.layout to {' or '.join(fitting)}.")
    return fitting[0]


def _text(value: Any) -> str:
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


def _is_vector(array: Any) -> bool:
    return sum(size > 1 for size in array.shape) <= 1


def _labels(labels: Any, frames: int, names: Any) -> tuple[tuple[str, ...], np.ndarray]:
    if labels is None:
        return (), np.full(frames, UNLABELLED)
    one_hot = not _is_vector(labels) or labels.size != frames
    values = _one_hot(labels, frames) if one_hot else np.asarray(labels).ravel()
    distinct, inverse = np.unique(values, return_inverse=True)
    texts: list[str | None] = [
        None if one_hot and v == UNLABELLED else _text(v) for v in distinct.tolist()
    ]
    if names is not None and values.dtype.kind in "iuf":
        listed = [_text(name) for name in np.asarray(names).ravel().tolist()]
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


def _snrs(snrs: Any, frames: int) -> np.ndarray:
    if snrs is None:
        return np.full(frames, np.nan)
    if snrs.size not in (1, frames):
        raise InputError(f"it has {snrs.size} SNRs for {frames} frames.")
    return np.broadcast_to(np.asarray(snrs).astype(float).ravel().round(4), frames)


def with_overlap_noted(catalog: Catalog) -> Catalog:
    """Mark frames that are windows overlapping by half, as in RadioML 2016.04C."""
    half = catalog.frame_length // 2
    with np.errstate(all="ignore"):
        first = catalog.read(np.arange(min(len(catalog), 16))).astype(np.complex128)
        ends, beginnings = first[:-1, -half:], first[1:, :half]
        product = np.abs(np.sum(ends * beginnings.conj(), axis=1))
        likeness = product / np.linalg.norm(ends, axis=1) / np.linalg.norm(beginnings, axis=1)
    if np.sum(likeness > 0.9999) <= len(likeness) / 2:
        return catalog
    return replace(
        catalog, recordings=np.zeros(len(catalog), int), starts=np.arange(len(catalog)) * half
    )


def _in_runs(samples: Any, axis: int, rows: np.ndarray) -> np.ndarray:
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)  # slices are quick on disk
    pieces = [samples[(*[slice(None)] * axis, slice(run[0], run[-1] + 1))] for run in runs]
    return np.concatenate(pieces, axis)


def _raw_catalog(path: Path, arrays: Mapping[str, Any], samples: Any, labels: Any) -> Catalog:
    frames, *shape = samples.shape or (0,)
    if samples.dtype.kind not in "iuf" or not shape or 0 in shape:
        raise InputError(
            f"its frames are {samples.dtype} of shape {samples.shape}, but data.view=raw takes "
            "real numbers, with a frame in each row."
        )
    if labels is not None and frames not in (labels.size, labels.shape[0] if labels.ndim else 0):
        raise InputError(f"it has labels of shape {labels.shape} for {frames} rows of frames.")

    def read(rows: np.ndarray) -> np.ndarray:
        return _in_runs(samples, 0, rows).astype(np.float32)

    classes, indices = _labels(labels, frames, _find(arrays, _CLASS_NAMES))
    snrs = _snrs(_find(arrays, _SNRS), frames)
    return Catalog(path, classes, indices, snrs, math.prod(shape), read, raw_shape=tuple(shape))


def catalog_of(
    path: Path, arrays: Mapping[str, Any], data: DataSettings, frames_first: bool = True
) -> Catalog:
    """`arrays` may be on disk, as h5py's are. `frames_first` settles a shape that fits two ways."""
    samples, labels = _samples_of(arrays, data), _find(arrays, _LABELS)
    if labels is not None and (labels.ndim > 2 or not labels.size):
        raise InputError(f"its labels have shape {labels.shape}, not one for each frame.")
    if data.view == "raw":
        return _raw_catalog(path, arrays, samples, labels)
    if (
        _is_vector(samples)
        and (samples.dtype.kind == "c" or samples.dtype.names)
        and (labels is None or labels.size == 1)
    ):
        recording = as_complex(np.asarray(samples)).ravel()
        label = None if labels is None else _text(np.asarray(labels).item())
        return cut_into_frames(
            path, [Stretch(0, lambda a, b: recording[a:b], 0, len(recording), label)], data
        )
    counts = set() if labels is None else {labels.size} if _is_vector(labels) else set(labels.shape)
    if frames_first and len(counts) > 1 and labels.shape[0] in samples.shape:
        counts = {labels.shape[0]}
    layout = _layout(samples, counts, data.layout, frames_first)
    axes = [layout.index(letter) for letter in "NLC" if letter in layout]
    frames, length = samples.shape[axes[0]], samples.shape[axes[1]]
    if data.frame_length not in (None, length):
        raise InputError(
            f"its frames have {length} samples, but data.frame-length is {data.frame_length}."
        )

    def read(rows: np.ndarray) -> np.ndarray:
        block = as_complex(_in_runs(samples, axes[0], rows)).transpose(axes)
        if block.dtype.kind == "u":
            block = block - np.iinfo(block.dtype).max / 2
        return (
            block
            if block.ndim == 2
            else block[..., 0] + 1j * block[..., 1].astype(np.result_type(block, np.float32))
        )

    classes, indices = _labels(labels, frames, _find(arrays, _CLASS_NAMES))
    catalog = Catalog(path, classes, indices, _snrs(_find(arrays, _SNRS), frames), length, read)
    return with_overlap_noted(catalog) if frames > 1 else catalog

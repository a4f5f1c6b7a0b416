"""A catalog from named arrays, whichever container they came in."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.formats.labels import indexed_labels, is_vector, label_text, listed_snrs
from flower_amc.data.formats.recordings import cut_into_frames, in_memory
from flower_amc.data.formats.tables import labels_in
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings
from flower_amc.settings.syntax import table_named

_FRAMES = ("x", "frames", "iq", "data", "samples", "signals", "x_train", "train_images")
_LABELS = ("y", "labels", "label", "modulations", "modulation")
# Keras's and MedMNIST's names for frames and their labels.
_PAIRS = {
    "x_train": "y_train",
    "x_test": "y_test",
    "train_images": "train_labels",
    "test_images": "test_labels",
}
_SNRS = ("snr", "snrs", "snr_db", "z")
_CLASS_NAMES = ("classes", "class_names")
_LEAST_SAMPLES = 8


def _name_among(arrays: Mapping[str, Any], names: tuple[str, ...]) -> str | None:
    for name in names:
        found = [key for key in arrays if key.lower() == name]
        if len(found) > 1:
            raise InputError(f"it has both {' and '.join(found)}. Keep one.")
        if found:
            return found[0]
    return None


def _find(arrays: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    name = _name_among(arrays, names)
    return None if name is None else arrays[name]


def _frames_name(arrays: Mapping[str, Any], data: DataSettings) -> str | None:
    is_for_test = data.test_source and not data.files
    if is_for_test and (name := _name_among(arrays, ("x_test", "test_images"))):
        return name
    return data.variable or (
        next(iter(arrays)) if len(arrays) == 1 else _name_among(arrays, _FRAMES)
    )


def _about_frames(
    path: Path, arrays: Mapping[str, Any], data: DataSettings
) -> tuple[Any, Any, Any]:
    """The samples, their labels and their SNRs."""
    name = _frames_name(arrays, data) or "X"
    samples, (table, column) = _samples_of(arrays, name), table_named(data.labels or "")
    snrs = _find(arrays, _SNRS)
    if table:
        listed = labels_in(path.parent / Path(table).expanduser(), column, {1, *samples.shape})
        return samples, listed["y"], listed.get("snr", snrs)
    if data.labels and data.labels not in arrays:
        raise InputError(
            f"it has no array '{data.labels}' of labels, only {', '.join(arrays)}. "
            "A table of them ends in .csv, .tsv or .txt."
        )
    own = (_PAIRS[name.lower()],) if name.lower() in _PAIRS else ()
    return samples, arrays[data.labels] if data.labels else _find(arrays, own + _LABELS), snrs


def _samples_of(arrays: Mapping[str, Any], name: str) -> Any:
    if name not in arrays:
        raise InputError(
            f"it has no array '{name}' of frames, only {', '.join(arrays)}. "
            "Set data.variable to the one that holds them."
        )
    samples = arrays[name]
    if samples.dtype.kind not in "iufc" and samples.dtype.names is None:
        raise InputError(f"its frames are of type {samples.dtype}, not numbers.")
    return samples


def as_complex(values: np.ndarray) -> np.ndarray:
    """MATLAB's v7.3 stores complex numbers as (real, imag) records."""
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


class _Squeezed:
    """An array, perhaps on disk, without those axes of length one that it has beyond `ndim`."""

    def __init__(self, array: Any, ndim: int) -> None:
        ones = [axis for axis, size in enumerate(array.shape) if size == 1][::-1]
        self._array, self._dropped = array, sorted(ones[: max(0, array.ndim - ndim)])
        self.shape = tuple(n for axis, n in enumerate(array.shape) if axis not in self._dropped)
        self.dtype, self.ndim = array.dtype, len(self.shape)

    def __getitem__(self, slices: tuple) -> np.ndarray:
        key = [*slices, *[slice(None)] * (self.ndim - len(slices))]
        for axis in self._dropped:
            key.insert(axis, 0)
        return self._array[tuple(key)]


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


def _raw_catalog(path: Path, samples: Any, labels: Any, snrs: Any, names: Any) -> Catalog:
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

    (classes, indices), snrs = indexed_labels(labels, frames, names), listed_snrs(snrs, frames)
    return Catalog(path, classes, indices, snrs, math.prod(shape), read, raw_shape=tuple(shape))


def catalog_of(
    path: Path, arrays: Mapping[str, Any], data: DataSettings, frames_first: bool = True
) -> Catalog:
    """`arrays` may be on disk, as h5py's are. `frames_first` settles a shape that fits two ways."""
    (samples, labels, snrs), names = _about_frames(path, arrays, data), _find(arrays, _CLASS_NAMES)
    if data.labels and _name_among(arrays, _LABELS) not in (None, data.labels):
        names = None  # they are those of the usual labels
    if labels is not None and (labels.ndim > 2 or not labels.size):
        raise InputError(f"its labels have shape {labels.shape}, not one for each frame.")
    if data.view == "raw":
        return _raw_catalog(path, samples, labels, snrs, names)
    if (
        is_vector(samples)
        and (samples.dtype.kind == "c" or samples.dtype.names)
        and (labels is None or labels.size == 1)
    ):
        recording = as_complex(np.asarray(samples)).ravel()
        label = None if labels is None else label_text(np.asarray(labels).item())
        return cut_into_frames(path, [in_memory(recording, path.name, label)], data)
    counts = set() if labels is None else {labels.size} if is_vector(labels) else set(labels.shape)
    if frames_first and len(counts) > 1 and labels.shape[0] in samples.shape:
        counts = {labels.shape[0]}
    asked, is_complex = data.layout, samples.dtype.kind == "c" or samples.dtype.names
    if samples.ndim == 4 and samples.shape[0] == 1 and not (frames_first or asked):
        asked = "LN" if is_complex else "LCN"  # as MATLAB's toolboxes have it: 1 × L × 2 × N
    samples = _Squeezed(samples, 2 if is_complex else 3)
    layout = _layout(samples, counts, asked, frames_first)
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

    classes, indices = indexed_labels(labels, frames, names)
    catalog = Catalog(path, classes, indices, listed_snrs(snrs, frames), length, read)
    return with_overlap_noted(catalog) if frames > 1 else catalog

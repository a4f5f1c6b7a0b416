"""A data set from one file or a file a client, with or without a file of test frames."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from flower_amc.data.formats.catalog import one_rate
from flower_amc.data.frames import SHARES, Dataset, joined
from flower_amc.data.identity import fingerprints
from flower_amc.data.names import joint_classes, match_classes, relabelled, spelling_free
from flower_amc.data.overlaps import near, overlaps_among
from flower_amc.data.selection import read_dataset
from flower_amc.errors import InputError
from flower_amc.randomness import generator
from flower_amc.settings import DataSettings
from flower_amc.settings.syntax import table_named

_WITHOUT_TEST, _ALL_FOR_TEST = (0, 1, 0), (2, 2, 2)


def read_files(data: DataSettings, seed: int) -> Dataset:
    uses = _WITHOUT_TEST if data.test_source else None
    datasets = [read_dataset(Path(file), data, seed, uses) for file in data.files]
    dataset = _of_each_client(datasets, data, seed) if data.partition == "files" else datasets[0]
    dataset = _with_test_file(dataset, data, seed) if data.test_source else dataset
    several = data.test_source or len(datasets) > 1
    return _without_repeats(dataset, data.keep_apart) if several else dataset


def _require_alike(dataset: Dataset, first: Dataset, file: str) -> None:
    one_rate({"the first file": first.rate_hz, file: dataset.rate_hz})
    if dataset.frame_length != first.frame_length:
        raise InputError(
            f"The frames of {file} have the size {dataset.frame_length}, not {first.frame_length}."
        )


def _of_each_client(datasets: list[Dataset], data: DataSettings, seed: int) -> Dataset:
    """Each is split as it would be on a node of its own."""
    classes = joint_classes([dataset.classes for dataset in datasets])
    match_classes(data.classes, classes, "the files")
    for file, dataset in zip(data.files, datasets, strict=True):
        _require_alike(dataset, datasets[0], file)
    datasets, parts, places = [relabelled(each, classes) for each in datasets], [], {}
    for name in SHARES:
        frames = joined([getattr(dataset, name) for dataset in datasets])
        order = generator(seed, "files", name).permutation(len(frames))
        order = np.sort(order) if name == "train" else order  # a scored batch has all kinds
        parts.append(frames[order])
        if all(dataset.places for dataset in datasets):
            places[name] = np.concatenate([(each.places or {})[name] for each in datasets])[order]
    left_out = {name for dataset in datasets for name in dataset.left_out} - set(classes)
    span = max(dataset.span for dataset in datasets)
    train, validation, test = parts
    rate_hz = one_rate(
        {file: each.rate_hz for file, each in zip(data.files, datasets, strict=True)}
    )
    return Dataset(
        classes,
        train,
        validation,
        test,
        None,
        tuple(sorted(left_out)),
        places or None,
        span,
        rate_hz,
    )


def _with_test_file(dataset: Dataset, data: DataSettings, seed: int) -> Dataset:
    if table_named(data.labels or "")[0] and not data.test_labels:
        raise InputError("data.labels is a table, so data.test-source needs data.test-labels.")
    file, labels = str(data.test_source), data.test_labels or data.labels
    alone = data.model_copy(update={"frames_per_class": None, "source": (), "labels": labels})
    own = read_dataset(Path(file), alone, seed, _ALL_FOR_TEST)
    _require_alike(own, dataset, file)
    known = set(map(spelling_free, dataset.classes))
    if new := [name for name in own.classes if spelling_free(name) not in known]:
        raise InputError(f"{file} has the class '{new[0]}', which the training frames lack.")
    places = dataset.places and own.places and dataset.places | {"test": own.places["test"]}
    test = relabelled(own, dataset.classes).test
    return replace(dataset, test=test, places=places or None)


def _without_repeats(dataset: Dataset, shifted_too: bool) -> Dataset:
    """Files may overlap. A frame stays in the first of the three parts that has its samples."""
    parts = [getattr(dataset, name).iq for name in SHARES]
    if not shifted_too:
        times, span = (
            np.unique(np.concatenate(list(map(fingerprints, parts))), return_inverse=True)[1],
            1,
        )
    elif overlaps := overlaps_among(np.concatenate(parts)):
        times, span = overlaps.times, overlaps.length
    else:
        return dataset
    known, *later = np.split(times, np.cumsum([len(part) for part in parts[:-1]]))
    for name, own in zip(("validation", "test"), later, strict=True):
        new = ~near(own, known, span)
        if new.mean() < 0.5:
            raise InputError(f"Most {name} frames are training frames too: the files overlap.")
        places = dataset.places and dataset.places | {name: dataset.places[name][new]}
        dataset = replace(dataset, places=places, **{name: getattr(dataset, name)[new]})
        known = np.concatenate([known, own])
    return dataset

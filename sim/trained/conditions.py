"""Other links and data for a trained model, without a frame that it trained on."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch

from flower_amc.data import Dataset, Frames, load_dataset, shared_out
from flower_amc.data.clients import class_counts
from flower_amc.data.formats.catalog import one_rate
from flower_amc.data.identity import Seen, seen_in_training, unseen_test_frames
from flower_amc.data.loading import dataset_key
from flower_amc.data.names import relabelled
from flower_amc.data.overlaps import near, overlaps_among
from flower_amc.errors import InputError
from flower_amc.link.standard import needs_sionna, require_sionna
from flower_amc.settings import Settings, load_settings
from flower_amc.settings.schema import DataSettings
from flower_amc.settings.sources import anchor_paths, flatten
from sim.catalog.options import given_options, with_own_options
from sim.runs import formats
from sim.runs.clients import CLASS_COLUMN, client_columns
from sim.runs.folder import Run, RunFolder

_CHANGEABLE = ("uplink.", "downlink.", "link.", "cell.", "receivers.", "data.")


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Other conditions for a trained model. Another source starts from that source's defaults."""
    keys = anchor_paths(flatten(changes), Path.cwd())
    for key in keys:
        if not key.startswith(_CHANGEABLE) or key in ("data.view", "data.augment"):
            raise InputError(f"'{key}' cannot change after training: vary the link or the data.")
    if keys.get("data.source", settings.data.source) != settings.data.source:
        kept = DataSettings().model_copy(
            update={k: getattr(settings.data, k) for k in ("view", "frame_length")}
        )
        settings = settings.model_copy(update={"data": kept})
    # The run's own options may be those of a link that is no longer named.
    there = with_own_options(load_settings(settings, keys), given_options(settings) - set(keys))
    if any(map(needs_sionna, (there.uplink, there.downlink))):
        require_sionna()
    return there


def _seen(run: Run) -> Seen:
    path = run.path / formats.SEEN
    if path.exists():
        return safetensors.numpy.load_file(path)
    try:  # format 1, and a private run, have only a checksum of all their frames
        dataset = RunFolder(run.path).origin().load_dataset(run.settings)
    except InputError as error:
        raise InputError(
            f"The run's own data is needed, to leave its frames out: {error}"
        ) from None
    if RunFolder(run.path).fingerprints().get("the data") != dataset.fingerprint():
        raise InputError(
            f"Cannot tell which frames the run trained on: {run.settings.data.source} has changed "
            "since, or the run's checkpoint is gone."
        )
    return seen_in_training(dataset)


def _apart_from_training(run: Run, test: Frames) -> Frames:
    """Shifted windows have fingerprints of their own. Finding them takes the run's frames."""
    try:
        train = RunFolder(run.path).origin().load_dataset(run.settings).train.iq
    except InputError:
        return test
    if train.shape[1:] != test.iq.shape[1:] or not (
        found := overlaps_among(np.concatenate([train, test.iq]))
    ):
        return test
    return test[~near(found.times[len(train) :], found.times[: len(train)], found.length)]


def unseen_data(run: Run, settings: Settings) -> Dataset:
    """The data of `settings` in the model's classes, without a test frame that it trained on."""
    own, found = run.settings.data, RunFolder(run.path).origin().located
    paths = "source", "test_source", "labels", "test_labels"
    kept = [k for k in paths if getattr(settings.data, k) == getattr(own, k)]
    if "source" in kept:
        where = {key: getattr(found(run.settings).data, key) for key in kept}
        settings = settings.model_copy(update={"data": settings.data.model_copy(update=where)})
    dataset = relabelled(load_dataset(settings, least_classes=1), tuple(run.result["classes"]))
    one_rate({"the run's data": run.result.get("sample_rate_hz"), "that data": dataset.rate_hz})
    if not (settings.data.files and own.files):
        return dataset
    if not np.array_equal(dataset.frame_length, run.result["frame_length"]):
        raise InputError("Frames of another length could overlap those that it trained on.")
    test = unseen_test_frames(dataset, _seen(run))
    is_own = dataset_key(settings) == dataset_key(run.settings)
    test = test if is_own else _apart_from_training(run, test)
    if not len(test):
        raise InputError("The model trained on all the test frames of that data, or beside them.")
    return replace(dataset, test=test)


def as_clients_have(run: Run, dataset: Dataset, settings: Settings, are_owned: bool) -> Dataset:
    """Shared out, where receivers or personal models make that matter."""
    if not (are_owned or settings.receivers.differ):
        return dataset
    dataset = shared_out(dataset, settings)
    if are_owned and run.settings.data.partition not in ("iid", "quantity"):
        columns = client_columns(run)
        before = np.array([columns[CLASS_COLUMN + name] for name in dataset.classes]).T
        if not np.array_equal(before, class_counts(dataset)):
            raise InputError(
                "That data is shared out in another way, so each personal model would meet "
                "another client's classes. Keep the training frames' number and classes."
            )
    return dataset

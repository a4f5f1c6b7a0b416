"""A run's model, loaded with the preprocessing that it was trained with."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from torch import Tensor, nn

from flower_amc import plugins
from flower_amc.data import Dataset, Frames, load_dataset, shared_out
from flower_amc.data.clients import class_counts
from flower_amc.data.formats.catalog import one_rate
from flower_amc.data.identity import Seen, seen_in_training, unseen_test_frames
from flower_amc.data.names import relabelled
from flower_amc.data.overlaps import near, overlaps_among
from flower_amc.errors import InputError
from flower_amc.link.standard import needs_sionna, require_sionna
from flower_amc.metrics.familiarity import Familiar
from flower_amc.metrics.scoring import ModelOf
from flower_amc.metrics.statistics import by_way
from flower_amc.models import Blueprint, load_weights
from flower_amc.settings import Settings, load_settings
from flower_amc.settings.schema import DataSettings
from flower_amc.settings.sources import flatten
from flower_amc.strategy import Method, checkpoint
from flower_amc.strategy.inference import Trained
from sim.catalog.methods import find_method
from sim.catalog.options import given_options, with_own_options
from sim.runs import formats
from sim.runs.clients import CLASS_COLUMN, client_columns
from sim.runs.folder import Run, RunFolder
from sim.runs.scorer import STORED
from sim.runs.trust import require_trust

_CHANGEABLE = ("uplink.", "downlink.", "link.", "cell.", "receivers.", "data.")


def use_plugins(run: Run, references: list[str]) -> None:
    """As they were when the run was made, and only if they are trusted."""
    RunFolder(run.path).origin().hand_over_plugins(references, as_run=True)
    require_trust(references, run.path)


def load_model(run: Run, with_link: bool = False) -> tuple[nn.Sequential, Blueprint]:
    """`with_link` is for a score over the link, which runs the method and the hops too."""
    names = run.settings.plugin_names
    if not run.result["crossings"]:
        names = [
            name
            for name in names
            if name not in (run.settings.method, *run.settings.strategy.values())
        ]
    use_plugins(run, names if with_link else [run.settings.model.name])
    device = "cpu" if run.settings.device == "cpu" else "auto"  # its GPU may not be here
    settings = run.settings.model_copy(update={"device": device})
    blueprint = Blueprint(settings, tuple(run.result["classes"]), run.result["frame_length"])
    model, path = blueprint.build(), run.path / formats.MODEL
    before = RunFolder(run.path).fingerprints()
    for module, digest in plugins.digests([settings.model.name]).items():
        if before.get(module, digest) != digest:  # a module, of which the folder has no copy
            raise InputError(f"The model's {module} has changed since the run in {run.path}.")
    try:
        load_weights(model.state_dict(), safetensors.torch.load_file(path))
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged, or is not of this model: {error}") from error
    return model, blueprint


def load_method(run: Run) -> Trained:
    """The method as its run left it. One that sends nothing in inference is not loaded."""
    crossings, path = run.result["crossings"], run.path / formats.METHOD
    method: Any = find_method(run.settings.method) if crossings else Method
    state = checkpoint.load(path) if path.exists() else {}
    rounds = run.result["rounds"], method.schedule(run.settings)[0]
    return Trained(method, crossings, state, *rounds, link_statistics(run))


def link_statistics(run: Run) -> dict[str, Tensor]:
    """Those that take the place of the model's own over the link."""
    return _tensors_in(run.path / formats.STATISTICS)


def load_familiar(run: Run) -> Familiar | None:
    tensors = _tensors_in(run.path / formats.FAMILIAR)
    return Familiar(**tensors) if tensors else None


def _tensors_in(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path) if path.exists() else {}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Other conditions for a trained model. Another source starts from that source's defaults."""
    keys = flatten(changes)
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
    test = test if settings.data == own else _apart_from_training(run, test)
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


def personal_models(run: Run, model: nn.Module) -> tuple[list[int] | None, ModelOf]:
    """The clients whose own models are stored, and a loader to call for each, last to first."""
    statistics, by_client = link_statistics(run), dict[int, dict[str, Any]]()
    for key, tensor in _tensors_in(run.path / formats.PERSONAL).items():
        client, _, name = key.partition("/")
        by_client.setdefault(int(client), {}).update({} if name == STORED else {name: tensor})

    def model_of(client: int) -> tuple[nn.Module, dict[str, Tensor]]:
        own, sent = by_way(by_client.get(client, {}))
        model.load_state_dict(own, strict=False)
        statistics.update(sent)
        return model, statistics

    return sorted(by_client) or None, model_of

"""A run's model, loaded with the preprocessing that it was trained with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.torch
from torch import nn

from flower_amc.data import Dataset, Frames, load_dataset
from flower_amc.data.loading import dataset_key
from flower_amc.data.names import relabelled
from flower_amc.errors import InputError
from flower_amc.models import Blueprint, load_weights
from flower_amc.settings import Settings, load_settings
from flower_amc.settings.schema import DataSettings
from flower_amc.settings.sources import NAMED_SOURCES, flatten
from flower_amc.strategy import Method
from flower_amc.strategy.inference import Trained
from sim.methods import find_method
from sim.options import given_options, with_own_options
from sim.runs import checkpoint, formats
from sim.runs.folder import Run

_CHANGEABLE = ("uplink.", "downlink.", "link.", "data.")


def load_model(run: Run) -> tuple[nn.Sequential, Blueprint]:
    settings = run.settings.model_copy(update={"device": "auto"})
    blueprint = Blueprint(settings, tuple(run.result["classes"]), run.result["frame_length"])
    model, path = blueprint.build(), run.path / formats.MODEL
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
    return Trained(method, crossings, state, run.result["rounds"], method.schedule(run.settings)[0])


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Other conditions for a trained model. Another source starts from that source's defaults."""
    keys = flatten(changes)
    for key in keys:
        if not key.startswith(_CHANGEABLE) or key == "data.view":
            raise InputError(f"'{key}' cannot change after training: vary the link or the data.")
    if keys.get("data.source", settings.data.source) != settings.data.source:
        kept = DataSettings(view=settings.data.view, frame_length=settings.data.frame_length)
        settings = settings.model_copy(update={"data": kept})
    # The run's own options may be those of a link that is no longer named.
    return with_own_options(load_settings(settings, keys), given_options(settings) - set(keys))


def unseen_data(run: Run, settings: Settings) -> Dataset:
    """The data of `settings` in the model's classes, without a test frame that it trained on."""
    dataset = relabelled(load_dataset(settings, least_classes=1), tuple(run.result["classes"]))
    before = run.settings
    sources = {settings.data.source, before.data.source}
    if sources & set(NAMED_SOURCES) or dataset_key(settings) == dataset_key(before):
        return dataset
    # Another choice of frames, or a copy or a part of the file, is split differently.
    if dataset.frame_length != run.result["frame_length"]:
        raise InputError("Frames of another length could overlap those that it trained on.")
    try:
        seen = {hash(frame.tobytes()) for frame in load_dataset(before).train.iq}
    except InputError as error:
        raise InputError(
            f"The run's own data is needed, to leave its frames out: {error}"
        ) from None
    test = dataset.test
    new = np.array([hash(frame.tobytes()) not in seen for frame in test.iq])
    if not new.any():
        raise InputError("The model trained on all the test frames of that data.")
    return replace(dataset, test=Frames(test.iq[new], test.labels[new], test.snr_db[new]))

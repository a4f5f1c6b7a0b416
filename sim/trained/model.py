"""A run's model, loaded with the preprocessing that it was trained with."""

from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
from torch import Tensor, nn

from flower_amc import plugins
from flower_amc.errors import InputError
from flower_amc.metrics.familiarity import Familiar
from flower_amc.metrics.scoring import ModelOf
from flower_amc.metrics.statistics import by_way
from flower_amc.models import Blueprint, load_weights
from flower_amc.strategy import Method, checkpoint
from flower_amc.strategy.inference import Trained
from sim.catalog.methods import find_method
from sim.runs import formats
from sim.runs.folder import Run, RunFolder
from sim.runs.scorer import STORED
from sim.runs.trust import require_trust


def use_plugins(run: Run, references: list[str]) -> None:
    """As they were when the run was made, and only if they are trusted."""
    RunFolder(run.path).origin().hand_over_plugins(references, as_run=True)
    require_trust(references, run.path)


def load_model(run: Run, with_link: bool = False) -> tuple[nn.Sequential, Blueprint]:
    """`with_link` is for a score over the link, which runs the method and the hops too."""
    own = run.settings
    names = own.plugin_names if run.result["crossings"] else own.plugin_names_outside_the_method
    use_plugins(run, names if with_link else [own.model.name])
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

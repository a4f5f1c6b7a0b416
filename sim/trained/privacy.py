"""Attack a trained run as its server could, and measure how much of the frames comes back."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from flower_amc.data import Frames, render
from flower_amc.errors import InputError
from flower_amc.metrics.privacy import distance_correlation, fit_decoder, minimise
from flower_amc.metrics.scoring import batches_of, tally
from flower_amc.models import Blueprint
from flower_amc.randomness import seeded_globals
from flower_amc.strategy.inference import Inference, Trained
from sim.runs.folder import Run
from sim.studies.cells import combinations
from sim.trained.model import changed, load_method, load_model, unseen_data

ATTACK_STEPS = 300
_MOST_KNOWN_FRAMES = 1500
_MOST_TARGET_FRAMES = 512
_PICTURES = 3


@dataclass(frozen=True)
class Leak:
    row: dict[str, Any]
    pictures: dict[str, torch.Tensor]  # constellation images: the frames, and each rebuilding


def _received(
    model: nn.Sequential, blueprint: Blueprint, method: Trained, frames: Frames, key: str
) -> torch.Tensor:
    inference, clients = Inference(method, model, blueprint), blueprint.settings.clients
    batches = enumerate(batches_of(frames, blueprint))
    return torch.cat([inference.received(b, n % clients, f"{key}/{n}") for n, b in batches])


def _stand_in(blueprint: Blueprint, upper: nn.Module, cut: int, known: Frames) -> nn.Sequential:
    """A lower segment from other initial weights, trained to fit the server's frozen upper one."""
    settings = blueprint.settings.model_copy(update={"seed": blueprint.settings.seed + 1})
    lower: Any = Blueprint(settings, blueprint.classes, blueprint.frame_length).build()[:cut].cpu()
    frozen = copy.deepcopy(upper).eval().requires_grad_(False)
    inputs, labels = render(known.iq, blueprint.view), torch.tensor(known.labels)

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(frozen(lower(inputs[rows])), labels[rows])

    minimise(lower, loss_of, len(known), ATTACK_STEPS)
    return lower


def _first(frames: Frames, count: int) -> Frames:
    return Frames(frames.iq[:count], frames.labels[:count], frames.snr_db[:count])


def _attack(
    model: nn.Sequential, blueprint: Blueprint, method: Trained, known: Frames, target: Frames
) -> Leak:
    """The server has `known` labelled frames of its own, and is told the targets' labels."""
    view, cut = blueprint.view, method.cut
    target_inputs = render(target.iq, view)
    observed = _received(model, blueprint, method, target, "target")
    models = {"with_lower": model}
    if cut:
        models["without_lower"] = _stand_in(blueprint, model[cut:], cut, known) + model[cut:]
    practice = {k: _received(each, blueprint, method, known, "known") for k, each in models.items()}
    row: dict[str, Any] = {"distance_correlation": distance_correlation(target_inputs, observed)}
    pictures = {"frame": render(target.iq[:_PICTURES], "image")}
    # A set model drops the order of samples, but may still give their constellation away.
    for rebuilt_view in [view] if view == "image" or not cut else [view, "image"]:
        wanted, truth = render(known.iq, rebuilt_view), render(target.iq, rebuilt_view)
        labels = torch.tensor(known.labels)
        means = torch.stack([wanted[labels == c].mean(0) for c in range(len(blueprint.classes))])
        guesses = {"class_mean": means.nan_to_num()[torch.tensor(target.labels)]}
        for name, received in practice.items():
            decoder = fit_decoder(received, wanted - means[labels], ATTACK_STEPS)
            guesses[name] = guesses["class_mean"] + decoder(observed)
        guesses.setdefault("without_lower", guesses["with_lower"])  # raw frames need no segment
        for name, guess in guesses.items():
            prefix = "error" if rebuilt_view == view else "image_error"
            row[f"{prefix}_{name}"] = float((guess - truth).square().mean())
            shown = guess[:_PICTURES]
            if rebuilt_view != "image":
                shown = render(torch.complex(shown[:, 0], shown[:, 1]), "image")
            pictures[name] = shown
    return Leak(row, pictures)


def is_attackable(run: Run) -> bool:
    return run.result["accuracy_over_link"] is not None and not run.result["diverged"]


def measure_privacy(run: Run, over: Mapping[str, Any]) -> list[Leak]:
    model, trained = load_model(run, with_link=True)
    model, method = model.cpu(), load_method(run)
    leaks = []
    for keys in combinations(over):
        settings = changed(trained.settings, keys).model_copy(update={"device": "cpu"})
        dataset = unseen_data(run, settings)
        blueprint = Blueprint(settings, trained.classes, dataset.frame_length)
        if len(dataset.test) < 4:
            raise InputError("Measuring privacy needs at least four test frames.")
        known, target = (
            _first(dataset.validation, _MOST_KNOWN_FRAMES),
            _first(dataset.test, _MOST_TARGET_FRAMES),
        )
        with seeded_globals(settings.seed, "attack"):
            leak = _attack(model, blueprint, method, known, target)
        accuracy = tally(model, dataset.test, blueprint, method).accuracy_over_link
        leaks.append(
            Leak(
                {**keys, "cut": method.cut, "accuracy_over_link": accuracy, **leak.row},
                leak.pictures,
            )
        )
    return leaks

"""Attack a trained run as its server could, and measure how much of the frames comes back."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from flower_amc.data import Frames, render
from flower_amc.data.frames import unit_rms
from flower_amc.errors import InputError
from flower_amc.metrics.batches import batches_of
from flower_amc.metrics.privacy import (
    LEAST_FRAMES_A_CLASS,
    Known,
    class_means,
    distance_correlation,
    minimise,
    rebuilt,
)
from flower_amc.metrics.scoring import tally_models
from flower_amc.models import Blueprint
from flower_amc.randomness import seeded_globals
from flower_amc.strategy.inference import Inference, Trained
from sim.runs.folder import Run
from sim.studies.cells import combinations
from sim.trained.conditions import as_clients_have, changed, unseen_data
from sim.trained.model import load_method, load_model, personal_models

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


def _as_images(values: torch.Tensor, view: str) -> torch.Tensor:
    if view == "image":
        return values
    return render(unit_rms(torch.complex(values[:, 0], values[:, 1]).numpy()), "image")


def _attack(
    model: nn.Sequential, blueprint: Blueprint, method: Trained, known: Frames, target: Frames
) -> Leak:
    """The server has `known` labelled frames of its own, and is told the targets' labels."""
    view, cut, classes = blueprint.view, method.cut, len(blueprint.classes)
    own_labels, labels = torch.tensor(known.labels), torch.tensor(target.labels)
    observed = _received(model, blueprint, method, target, "target")
    models = {"with_lower": model}
    if cut:
        models["without_lower"] = _stand_in(blueprint, model[cut:], cut, known) + model[cut:]
    practice = {k: _received(each, blueprint, method, known, "known") for k, each in models.items()}
    reference, row = render(target.iq, "image"), dict[str, Any]()
    images: dict[str, list[torch.Tensor]] = {}
    # A set model drops the order of samples, but may still give their constellation away.
    for each_view in dict.fromkeys([view, "image"]):
        wanted, truth = render(known.iq, each_view), render(target.iq, each_view)
        guesses = {"class_mean": class_means(wanted, own_labels, classes)[labels]}
        for name, received in practice.items():
            attacker = Known(wanted, received, own_labels)
            guesses[name] = rebuilt(attacker, observed, labels, ATTACK_STEPS)
        guesses.setdefault("without_lower", guesses["with_lower"])  # raw frames need no segment
        for name, guess in guesses.items():
            row[f"error_{name}"] = row.get(f"error_{name}", _error(guess, truth))
            images.setdefault(name, []).append(_as_images(guess, each_view))
    if not cut:  # raw frames need no decoder
        for name in ("with_lower", "without_lower"):
            images[name].append(_as_images(observed, view))
    best = {k: min(each, key=lambda x: _error(x, reference)) for k, each in images.items()}
    row |= {f"image_error_{name}": _error(image, reference) for name, image in best.items()}
    # Distances between samples say nothing of those between their images, so the server's
    # rebuilding counts as a form of what it received.
    forms = [observed, *images["with_lower"]]
    row["distance_correlation"] = max(distance_correlation(reference, x, labels) for x in forms)
    return Leak(row, {name: x[:_PICTURES] for name, x in ({"frame": reference} | best).items()})


def _error(guess: torch.Tensor, truth: torch.Tensor) -> float:
    return float((guess - truth).square().mean())


def is_attackable(run: Run) -> bool:
    return run.result["accuracy_over_link"] is not None and not run.result["diverged"]


def measure_privacy(run: Run, over: Mapping[str, Any]) -> list[Leak]:
    model, as_trained = load_model(run, with_link=True)
    model, trained = model.cpu(), load_method(run)
    if as_trained.view == "raw":
        raise InputError("privacy measures what is told of a constellation: it needs radio frames.")
    owners, model_of = personal_models(run, model)  # client 0's comes last, and is attacked
    leaks = []
    for keys in combinations(over):
        settings = changed(as_trained.settings, keys).model_copy(update={"device": "cpu"})
        dataset = as_clients_have(run, unseen_data(run, settings), settings, bool(owners))
        blueprint = Blueprint(settings, as_trained.classes, dataset.frame_length)
        known, target = (
            dataset.validation[:_MOST_KNOWN_FRAMES],
            dataset.test[:_MOST_TARGET_FRAMES],
        )
        if np.bincount(target.labels).max() < LEAST_FRAMES_A_CLASS:
            raise InputError("Measuring privacy needs at least four test frames of one class.")
        with seeded_globals(settings.seed, "attack"):
            leak = _attack(model, blueprint, trained, known, target)
        accuracy = tally_models(
            model_of, owners, dataset.test, blueprint, trained
        ).accuracy_over_link
        leaks.append(
            Leak(
                {**keys, "cut": trained.cut, "accuracy_over_link": accuracy, **leak.row},
                leak.pictures,
            )
        )
    return leaks

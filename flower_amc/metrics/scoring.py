"""Accuracy (eq. 11), with the whole model at the client and over the link."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from flower_amc.data.frames import Frames
from flower_amc.errors import InputError
from flower_amc.metrics.batches import batches_of, evaluating
from flower_amc.metrics.over_link import OverLink, guesses
from flower_amc.models import Blueprint
from flower_amc.randomness import seeded_globals
from flower_amc.strategy import Weights
from flower_amc.strategy.inference import Batch, Inference, NotScorable, Trained

# A client's model, and the BatchNorm statistics that take the place of its own over the link.
ModelOf = Callable[[int], tuple[nn.Module, Weights]]


class Tally(BaseModel):
    """Counts that add up over clients. A frame without finite logits is a guess of class 0."""

    confusion: list[list[int]]  # true class by row
    by_snr: dict[float, tuple[int, int]]  # frames right, frames in all
    by_client: dict[int, tuple[int, int]]  # likewise, of those that own any of the frames
    right_over_link: float | None  # the mean over fades
    not_scored_over_link: str | None = None  # why
    finite: bool

    @property
    def accuracy(self) -> float:
        return float(100 * np.trace(self.confusion) / np.sum(self.confusion))

    @property
    def accuracy_over_link(self) -> float | None:
        right = self.right_over_link
        return None if right is None else float(100 * right / np.sum(self.confusion))

    @classmethod
    def total(cls, parts: Sequence["Tally"]) -> "Tally":
        by_snr: dict[float, Any] = {}
        for level, counts in (item for part in parts for item in part.by_snr.items()):
            by_snr[level] = tuple(np.add(by_snr.get(level, (0, 0)), counts).tolist())
        over_link: list[Any] = [part.right_over_link for part in parts]
        return cls(
            confusion=np.sum([part.confusion for part in parts], axis=0).tolist(),
            by_snr=by_snr,
            by_client={k: counts for part in parts for k, counts in part.by_client.items()},
            right_over_link=None if None in over_link else sum(over_link),
            not_scored_over_link=next(filter(None, (p.not_scored_over_link for p in parts)), None),
            finite=all(part.finite for part in parts),
        )

    @property
    def client_accuracies(self) -> dict[int, float]:
        return {client: 100 * right / frames for client, (right, frames) in self.by_client.items()}


def tally(
    model: Any,
    frames: Frames,
    blueprint: Blueprint,
    trained: Trained,
    client: int | None = None,
    share: float = 1.0,
) -> Tally:
    """Score `frames`, over the link too: on `client`'s, or a batch on each client's in turn.

    `share` is their part of the frames whose tallies will be added up.
    """
    classes = len(blueprint.classes)
    at_client: list[torch.Tensor] = []
    right_over_link = why_not = None

    def batches(cut: int) -> Iterator[Batch]:
        """They leave their logits behind, so that both ways share the stages below the cut."""
        lower, upper = model[:cut], model[cut:]
        at_client.clear()
        for batch in batches_of(frames, blueprint):
            outputs = lower(batch.inputs.clone())
            at_client.append(upper(outputs.clone()))
            yield Batch(batch.inputs, batch.labels, outputs)

    with evaluating(model), seeded_globals(blueprint.settings.seed, "scoring"):
        if trained.crossings:
            inference = Inference(trained, model, blueprint)
            try:
                over_link = OverLink(inference, len(frames), client, share)
                right_over_link = over_link.right(lambda: batches(trained.cut))
            except NotScorable as error:
                why_not = str(error)
        if right_over_link is None:
            at_client = [model(batch.inputs) for batch in batches_of(frames, blueprint)]
    logits = torch.cat(at_client)
    guessed = guesses(logits).numpy(force=True)
    right = guessed == frames.labels
    confusion = np.bincount(frames.labels * classes + guessed, minlength=classes**2)
    by_snr = {}
    levels = frames.snr_db if len(np.unique(frames.snr_db)) <= 200 else frames.snr_db.round()
    for level in np.unique(levels[np.isfinite(levels)]):
        by_snr[float(level)] = int(right[levels == level].sum()), int(np.sum(levels == level))
    owners = np.full(len(frames), -1) if frames.owners is None else frames.owners
    clients, index, sizes = np.unique(owners, return_inverse=True, return_counts=True)
    each = zip(clients.tolist(), np.bincount(index, right).tolist(), sizes.tolist(), strict=True)
    return Tally(
        by_client={owner: (int(good), size) for owner, good, size in each if owner >= 0},
        confusion=confusion.reshape(classes, classes).tolist(),
        by_snr=by_snr,
        right_over_link=right_over_link,
        not_scored_over_link=why_not,
        finite=bool(logits.isfinite().all()),
    )


def tally_models(
    model_of: ModelOf,
    owners: Sequence[int] | None,
    frames: Frames,
    blueprint: Blueprint,
    trained: Trained,
) -> Tally:
    """One model on all frames, or those of `owners`, last to first, each on its own frames."""
    if owners is None:
        model, statistics = model_of(0)
        return tally(model, frames, blueprint, replace(trained, statistics=statistics))
    order = np.argsort(np.asarray(frames.owners), kind="stable")
    sorted_owners, tallies = np.asarray(frames.owners)[order], []
    scored = np.isin(sorted_owners, owners).sum()
    for client in sorted(owners, reverse=True):
        model, statistics = model_of(client)
        rows = order[slice(*np.searchsorted(sorted_owners, [client, client + 1]))]
        if len(rows):
            own = replace(trained, statistics=statistics)
            tallies.append(tally(model, frames[rows], blueprint, own, client, len(rows) / scored))
    if not tallies:
        raise InputError("No client with a model of its own has any of these frames.")
    return Tally.total(tallies)

"""Accuracy (eq. 11), with the whole model at the client and over the link."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from flower_amc.data.frames import Frames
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

    def __add__(self, other: "Tally") -> "Tally":
        by_snr = dict(self.by_snr)
        for level, counts in other.by_snr.items():
            by_snr[level] = tuple(np.add(by_snr.get(level, (0, 0)), counts).tolist())
        mine, theirs = self.right_over_link, other.right_over_link
        return Tally(
            confusion=np.add(self.confusion, other.confusion).tolist(),
            by_snr=by_snr,
            right_over_link=None if mine is None or theirs is None else mine + theirs,
            not_scored_over_link=self.not_scored_over_link or other.not_scored_over_link,
            finite=self.finite and other.finite,
        )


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
            at_client.append(upper(outputs.clone()).cpu())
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
            at_client = [model(batch.inputs).cpu() for batch in batches_of(frames, blueprint)]
    logits = torch.cat(at_client)
    guessed = guesses(logits).numpy()
    right = guessed == frames.labels
    confusion = np.bincount(frames.labels * classes + guessed, minlength=classes**2)
    by_snr = {}
    levels = frames.snr_db if len(np.unique(frames.snr_db)) <= 200 else frames.snr_db.round()
    for level in np.unique(levels[np.isfinite(levels)]):
        by_snr[float(level)] = int(right[levels == level].sum()), int(np.sum(levels == level))
    return Tally(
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
    """Personal models, last to first, each score an equal share, which estimates their mean."""
    tallies, count = [], len(owners or [0])
    for place, client in reversed(list(enumerate(owners or [None]))):
        (model, statistics), rows = model_of(client or 0), slice(place, None, count)
        share = Frames(frames.iq[rows], frames.labels[rows], frames.snr_db[rows])
        if len(share):
            own = replace(trained, statistics=statistics)
            tallies.append(tally(model, share, blueprint, own, client, 1 / count))
    return reduce(add, tallies)

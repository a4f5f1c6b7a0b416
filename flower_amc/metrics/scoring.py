"""Accuracy (eq. 11), with the whole model at the client and over the link."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from flower_amc.channel.transmission import transmit
from flower_amc.data.frames import Frames, render
from flower_amc.link import open_link
from flower_amc.models.blueprint import Blueprint, placed
from flower_amc.randomness import generator, seed_torch
from flower_amc.settings import Settings

RECALIBRATION_BATCHES = 24


class Tally(BaseModel):
    """Counts that add up over clients. A frame without finite logits is a guess of class 0."""

    confusion: list[list[int]]  # true class by row
    by_snr: dict[float, tuple[int, int]]  # frames right, frames in all
    right_over_link: int | None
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
        over_link = self.right_over_link
        return Tally(
            confusion=np.add(self.confusion, other.confusion).tolist(),
            by_snr=by_snr,
            right_over_link=None if over_link is None else over_link + (other.right_over_link or 0),
            finite=self.finite and other.finite,
        )


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        model.train()


def inputs_of(iq: np.ndarray, blueprint: Blueprint) -> torch.Tensor:
    return placed(render(iq, blueprint.view), blueprint.device)


def over_hop(
    values: torch.Tensor, settings: Settings, hop: str, client: int, *key: object
) -> torch.Tensor:
    """`values` after one transmission that is not booked and draws on no stream of training."""
    rng = generator(settings.seed, "scoring", hop, client, *key)
    sent = {"values": values.contiguous().cpu().numpy()}
    received = transmit(sent, open_link(settings.hops[hop], client), rng)[0]["values"]
    return placed(torch.tensor(received), values.device)


def tally(
    model: Any,
    frames: Frames,
    blueprint: Blueprint,
    crossings: Sequence[str],
    client: int | None = None,
) -> Tally:
    """Score `frames` a batch a transmission, on `client`'s link or on each client's in turn."""
    settings, classes = blueprint.settings, len(blueprint.classes)
    hops = [crossing.partition(":")[0] for crossing in crossings]
    cuts = [int(crossing.partition(":")[2]) for crossing in crossings]
    first, *rest = (model[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    at_client, over_link = [], []
    with evaluating(model):
        for number, start in enumerate(range(0, len(frames), settings.batch_size)):
            clean = noisy = first(
                inputs_of(frames.iq[start : start + settings.batch_size], blueprint)
            )
            sender = number % settings.clients if client is None else client
            for hop, stages in zip(hops, rest, strict=True):
                noisy = stages(over_hop(noisy, settings, hop, sender, number))
                clean = stages(clean)
            at_client.append(clean.cpu())
            over_link.append(noisy.cpu())
    logits = torch.stack([torch.cat(at_client), torch.cat(over_link)])
    finite = logits.isfinite().all(2)
    guesses, guesses_over_link = (logits.argmax(2) * finite).numpy()
    right = guesses == frames.labels
    confusion = np.bincount(frames.labels * classes + guesses, minlength=classes**2)
    by_snr = {}
    levels = frames.snr_db if len(np.unique(frames.snr_db)) <= 200 else frames.snr_db.round()
    for level in np.unique(levels[np.isfinite(levels)]):
        by_snr[float(level)] = int(right[levels == level].sum()), int(np.sum(levels == level))
    return Tally(
        confusion=confusion.reshape(classes, classes).tolist(),
        by_snr=by_snr,
        right_over_link=int(np.sum(guesses_over_link == frames.labels)) if crossings else None,
        finite=bool(finite.all()),
    )


def recalibrate(
    model: nn.Module, train: Frames, blueprint: Blueprint, rows: np.ndarray | None = None
) -> None:
    """Re-estimate BatchNorm statistics on training frames: those in `rows`, or any."""
    settings = blueprint.settings
    rows = np.arange(len(train)) if rows is None else rows
    rng = generator(settings.seed, "recalibration")
    size = settings.batch_size
    batches = (
        inputs_of(train.iq[rng.choice(rows, size, replace=len(rows) < size)], blueprint)
        for _ in range(RECALIBRATION_BATCHES)
    )
    seed_torch(settings.seed, "recalibration")
    torch.optim.swa_utils.update_bn(batches, model)

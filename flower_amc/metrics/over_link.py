"""How many frames come out right over the link, with enough fades to trust the count."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch

from flower_amc.gpu import fetch, later, moved, now
from flower_amc.link import AnalogLink
from flower_amc.link.kinds import KINDS, link_class
from flower_amc.settings import Hop
from flower_amc.strategy.inference import Batch, Inference

STANDARD_ERROR = 0.004  # under half a point, with room for the error of its own estimate
_LEAST_DEGREES_OF_FREEDOM = 30  # of that estimate
_LEAST_FADES = 300  # so that a rare deep one is not missed
_OUR_CARRIES = {kind.carry for kind in KINDS.values()}


def guesses(logits: torch.Tensor) -> torch.Tensor:
    """A frame without finite logits is a guess of class 0."""
    return logits.argmax(1) * logits.isfinite().all(1)


def _may_fade(hop: Hop) -> bool:
    kind = link_class(hop)
    if kind is AnalogLink:
        return hop.fading != "none"
    return kind not in KINDS.values()  # nobody knows what a plug-in draws


class OverLink:
    """Under fading, each batch is sent again until the mean count has settled.

    `share` is these frames' part of a score: errors of independent parts add in squares.
    """

    def __init__(self, inference: Inference, frames: int, client: int | None, share: float) -> None:
        self.inference, self.client = inference, client
        self.settings = inference.blueprint.settings
        self.batches = math.ceil(frames / self.settings.batch_size)
        self.variance_allowed = (STANDARD_ERROR * frames) ** 2 / share
        self.hops = [self.settings.hops[name] for name in inference.hops]
        # A `carry` of its own may fade a whole batch at once.
        own_carry = any(link_class(hop).carry not in _OUR_CARRIES for hop in self.hops)
        needed = _LEAST_FADES / (self.batches if own_carry else frames)
        needed = max(needed, _LEAST_DEGREES_OF_FREEDOM / self.batches)
        self.least_repeats = 1 + math.ceil(needed * share)
        self.counts: list[list[float]] = [[] for _ in range(self.batches)]

    def right(self, batches: Callable[[], Iterable[Batch]]) -> float:
        fades = any(map(_may_fade, self.hops))
        repeats = self.least_repeats if fades else 1
        while True:
            self._send(batches(), repeats)
            variance = np.var(self.counts, axis=1, ddof=1).sum() if fades else 0
            if variance <= repeats * self.variance_allowed:
                return float(np.mean(self.counts, axis=1).sum())
            repeats = math.ceil(variance / self.variance_allowed)

    def _send(self, batches: Iterable[Batch], repeats: int) -> None:
        for at, (counts, batch) in enumerate(zip(self.counts, batches, strict=True)):
            for repeat in range(len(counts), repeats):
                sender = (
                    (at + repeat) % self.settings.clients if self.client is None else self.client
                )
                logits = self.inference.logits(batch, sender, repeat * self.batches + at)
                right = guesses(logits) == moved(batch.labels, logits.device)
                counts.append(later(right.sum()))
        fetch(count for counts in self.counts for count in counts)
        self.counts = list(map(now, self.counts))

"""Score the model of the moment: on the server's frames, or on each node's own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from flower_amc.data import Frames
from flower_amc.metrics.batches import evaluating, inputs_of
from flower_amc.metrics.scoring import Tally, tally_models
from flower_amc.metrics.statistics import (
    OVER_LINK,
    by_way,
    moments,
    settled,
)
from flower_amc.models.weights import norms_of
from flower_amc.randomness import generator
from flower_amc.strategy import Learner, Round, Weights, checkpoint, scoring
from flower_amc.strategy.inference import Trained
from sim.runs.job import Job

MOST_MODELS_A_CURVE = 100
STORED = "stored"  # marks a client whose model the folder has
_QUANTILES = np.linspace(0, 1, 101)


def personal_clients(frames: Frames, part: str) -> list[int]:
    """Those that own any of them, and client 0, whose model is the run's. Curves take a sample."""
    owners = np.unique(np.asarray(frames.owners))
    owners = owners[owners >= 0]
    if part != "test":  # a stride could fall in step with a list that is repeated over them
        owners = generator("curves").permutation(owners)[:MOST_MODELS_A_CURVE]
    return sorted({0, *owners.tolist()})


class Scorer:
    """After `score`, `self.model` holds the model as scored: client 0's, where each has its own."""

    def __init__(self, job: Job) -> None:
        self.job, self.model = job, Learner(job.blueprint)
        self.link_statistics: Weights = {}  # of that model
        # Of the personal models that the test frames scored, by "client/name", where it changes.
        self.personal_weights: dict[str, torch.Tensor] = {}
        self._later: dict[str, torch.Tensor] = {}

    def score(self, round: Round, part: str) -> Tally:
        method, rounds = self.job.method, round.federation.rounds
        trained = Trained(
            type(method), method.crossings(), method.inference_state(), round.number, rounds
        )
        score = self._here if self.job.dataset else self._at_nodes
        total = Tally.total(score(round, part, trained))
        round.federation.complete_call()
        return total

    def _load(self, weights: Weights, ask: Callable[[Weights], list]) -> None:
        """With the statistics that the holders of frames measure when asked."""
        self.model.load(weights)
        if self.job.settings.recalibrate and norms_of(self.model.module):
            at_client, self.link_statistics = by_way(settled(ask))
            self.model.load(self.model.weights() | at_client)

    def _here(self, round: Round, part: str, trained: Trained) -> list[Tally]:
        job, method, dataset = self.job, self.job.method, self.job.dataset
        assert dataset
        frames: Frames = getattr(dataset, part)

        def model_of(client: int) -> tuple[nn.Module, Weights]:
            module, owner = self.model.module, client if method.personal else None
            shares = dataset.shares or []
            rows = np.sort(np.concatenate(shares)) if owner is None else shares[owner]
            measure = partial(moments, module, dataset.train, rows, job.blueprint, trained, owner)
            self._load(method.whole_model(round, client), lambda s: [(measure(s), 1)])
            if part == "test" and method.personal:
                self._keep(client)
            return module, self.link_statistics

        owners = personal_clients(frames, part) if method.personal else None
        return [tally_models(model_of, owners, frames, job.blueprint, trained)]

    def _keep(self, client: int) -> None:
        """What clients have in common is kept once: they come last to first."""
        self.personal_weights[f"{client}/{STORED}"] = torch.ones(1, dtype=torch.bool)
        sent = {OVER_LINK + name: tensor for name, tensor in self.link_statistics.items()}
        for name, tensor in (self.model.weights() | sent).items():
            if name not in self._later or not torch.equal(self._later[name], tensor.cpu()):
                self._later[name] = tensor.cpu().clone()
                self.personal_weights[f"{client}/{name}"] = self._later[name]

    def _at_nodes(self, round: Round, part: str, trained: Trained) -> list[Tally]:
        method, everyone = self.job.method, list(range(self.job.settings.clients))
        about = {"crossings": trained.crossings, "state": checkpoint.dumps(trained.state)}

        def ask(group: list[int], handler: str, **more: Any) -> Iterator[dict[str, Any]]:
            asked = {"weights": self.model.weights(), **about, **more}
            measured = {name: scoring(value) for name, value in asked.items()}
            return round.ask_each(((client, measured) for client in group), handler)

        def measure(group: list[int], given: Weights) -> list[tuple[Weights, float]]:
            replies = ask(group, "measure_moments", statistics=given)
            return [(reply["moments"], reply["frames"]) for reply in replies]

        tallies = []
        for group in [[client] for client in everyone[::-1]] if method.personal else [everyone]:
            self._load(method.whole_model(round, group[0]), partial(measure, group))
            replies = ask(group, "score_held_out", statistics=self.link_statistics, part=part)
            tallies += [Tally.model_validate_json(reply["tally"]) for reply in replies]
        return tallies

    def distributions(self) -> dict[str, list[float]]:
        """Percentiles of the weights, and of the smashed data of one validation batch (Fig. 3)."""
        module: Any = self.model.module
        values = {"weights": torch.cat([p.detach().flatten() for p in module.parameters()])}
        if self.job.dataset and not self.job.private:
            inputs = inputs_of(self.job.dataset.validation.iq[:64], self.job.blueprint)
            with evaluating(module):
                values["smashed"] = module[: self.job.settings.model.cut](inputs).flatten()
        sampled = {k: v[:: len(v) // 50_000 | 1].numpy(force=True) for k, v in values.items()}
        return {
            name: [float(f"{q:.4g}") for q in np.quantile(sample, _QUANTILES)]
            for name, sample in sampled.items()
            if np.isfinite(sample).all()
        }

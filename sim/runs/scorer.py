"""Score the model of the moment: on the server's frames, or on each node's own."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import nn

from flower_amc.data import Frames
from flower_amc.metrics.scoring import Tally, evaluating, inputs_of, recalibrate, tally_models
from flower_amc.strategy import Average, Learner, Round, scoring
from flower_amc.strategy.inference import Trained
from sim.runs import checkpoint
from sim.runs.job import Job

MOST_PERSONAL_MODELS = 100
_QUANTILES = np.linspace(0, 1, 101)


def personal_clients(clients: int, frames: int) -> list[int]:
    count = min(clients, MOST_PERSONAL_MODELS, frames)
    return [place * clients // count for place in range(count)]


class Scorer:
    """After `score`, `self.model` holds the model as scored: client 0's, where each has its own."""

    def __init__(self, job: Job) -> None:
        self.job, self.model = job, Learner(job.blueprint)
        # Of the personal models that the test frames scored, by "client/name", where it changes.
        self.personal_weights: dict[str, torch.Tensor] = {}
        self._later: dict[str, torch.Tensor] = {}

    def score(self, round: Round, part: str) -> Tally:
        score = self._here if self.job.dataset else self._at_nodes
        total = reduce(add, score(round, part))
        round.federation.complete_call()
        return total

    def _here(self, round: Round, part: str) -> list[Tally]:
        job, settings, dataset = self.job, self.job.settings, self.job.dataset
        assert dataset
        frames: Frames = getattr(dataset, part)
        method, rounds = job.method, round.federation.rounds
        trained = Trained(
            type(method), method.crossings(), method.inference_state(), round.number, rounds
        )

        def model_of(client: int) -> nn.Module:
            self.model.load(method.whole_model(round, client))
            if settings.recalibrate:
                own = job.shares[client] if method.personal else None
                recalibrate(self.model.module, dataset.train, job.blueprint, own)
            if part == "test" and method.personal:
                self._keep(client)
            return self.model.module

        owners = personal_clients(settings.clients, len(frames)) if method.personal else None
        return [tally_models(model_of, owners, frames, job.blueprint, trained)]

    def _keep(self, client: int) -> None:
        """What clients have in common is kept once: they come last to first."""
        for name, tensor in self.model.weights().items():
            if name not in self._later or not torch.equal(self._later[name], tensor.cpu()):
                self._later[name] = tensor.cpu().clone()
                self.personal_weights[f"{client}/{name}"] = self._later[name]

    def _at_nodes(self, round: Round, part: str) -> list[Tally]:
        method, everyone = self.job.method, list(range(self.job.settings.clients))
        tallies = []
        for group in [[client] for client in everyone[::-1]] if method.personal else [everyone]:
            self.model.load(method.whole_model(round, group[0]))
            if self.job.settings.recalibrate:
                statistics, model = Average(), {"weights": scoring(self.model.weights())}
                for reply in round.ask_each(((c, model) for c in group), "estimate_statistics"):
                    statistics.add(reply["statistics"], reply["frames"])
                self.model.load(self.model.weights() | statistics.result())
            asked = {"weights": scoring(self.model.weights()), "part": part}
            asked |= {"crossings": scoring(method.crossings())}
            asked |= {"state": scoring(checkpoint.dumps(method.inference_state()))}
            replies = round.ask_each(((client, asked) for client in group), "score_held_out")
            tallies += [Tally.model_validate_json(reply["tally"]) for reply in replies]
        return tallies

    def distributions(self) -> dict[str, list[float]]:
        """Percentiles of the weights, and of the smashed data of one validation batch (Fig. 3)."""
        module: Any = self.model.module
        values = {"weights": torch.cat([p.detach().flatten() for p in module.parameters()])}
        if self.job.dataset:
            inputs = inputs_of(self.job.dataset.validation.iq[:64], self.job.blueprint)
            with evaluating(module):
                values["smashed"] = module[: self.job.settings.model.cut](inputs).flatten()
        sampled = {k: v[:: len(v) // 50_000 | 1].cpu().numpy() for k, v in values.items()}
        return {
            name: [float(f"{q:.4g}") for q in np.quantile(sample, _QUANTILES)]
            for name, sample in sampled.items()
            if np.isfinite(sample).all()
        }

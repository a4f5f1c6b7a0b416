"""Score the model of the moment: on the server's frames, or on each node's own."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch

from flower_amc.data import Frames
from flower_amc.metrics.scoring import Tally, evaluating, inputs_of, recalibrate, tally
from flower_amc.strategy import Average, Learner, Round, scoring
from flower_amc.strategy.inference import Trained
from sim.runs import checkpoint
from sim.runs.job import Job

MOST_PERSONAL_MODELS = 100
_QUANTILES = np.linspace(0, 1, 101)


class Scorer:
    """After `score`, `self.model` holds the model as scored: client 0's, where each has its own."""

    def __init__(self, job: Job) -> None:
        self.job, self.model = job, Learner(job.blueprint)

    def score(self, round: Round, part: str) -> Tally:
        score = self._here if self.job.dataset else self._at_nodes
        total = reduce(add, score(round, part))
        round.federation.complete_call()
        return total

    def _here(self, round: Round, part: str) -> list[Tally]:
        job, settings, dataset = self.job, self.job.settings, self.job.dataset
        assert dataset
        frames: Frames = getattr(dataset, part)
        # Personal models each score an equal share of the frames, which estimates their mean.
        count = (
            min(settings.clients, MOST_PERSONAL_MODELS, len(frames)) if job.method.personal else 1
        )
        method, rounds = job.method, round.federation.rounds
        trained = Trained(
            type(method), method.crossings(), method.inference_state(), round.number, rounds
        )
        tallies = []
        for place in reversed(range(count)):
            client, rows = place * settings.clients // count, slice(place, None, count)
            self.model.load(job.method.whole_model(round, client))
            if settings.recalibrate:
                own = job.shares[client] if job.method.personal else None
                recalibrate(self.model.module, dataset.train, job.blueprint, own)
            share = Frames(frames.iq[rows], frames.labels[rows], frames.snr_db[rows])
            sender = client if job.method.personal else None
            tallies.append(
                tally(self.model.module, share, job.blueprint, trained, sender, 1 / count)
            )
        return tallies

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

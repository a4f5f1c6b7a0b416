"""What a node does for a server that has no frames to score a model on."""

from dataclasses import replace
from typing import Any

from flower_amc.data import Frames
from flower_amc.metrics.scoring import tally
from flower_amc.metrics.statistics import moments
from flower_amc.strategy import Client, Weights, checkpoint, handler, scoring
from flower_amc.strategy.inference import Trained
from sim.catalog.methods import find_method


class ScoringClient(Client):
    def _under_test(self, weights: Weights, crossings: list[str], state: bytes) -> tuple:
        learner, method = self.learner(), find_method(self.settings.method)
        learner.load(weights)
        trained = Trained(method, crossings, checkpoint.loads(state), self.round, self._rounds)
        return learner.module, trained

    @handler
    def measure_moments(self, statistics: Weights, **model: Any) -> dict[str, Any]:
        (module, trained), workspace = self._under_test(**model), self._workspace
        frames = workspace.dataset.train, self._rows
        found = moments(module, *frames, workspace.blueprint, trained, self.index, statistics)
        return {"moments": scoring(found)}

    @handler
    def score_held_out(self, statistics: Weights, part: str, **model: Any) -> dict[str, Any]:
        module, trained = self._under_test(**model)
        frames: Frames = getattr(self._workspace.dataset, part)
        trained = replace(trained, statistics=statistics)
        counts = tally(module, frames, self._workspace.blueprint, trained, self.index)
        return {"tally": scoring(counts.model_dump_json())}

"""What a node does for a server that has no frames to score a model on."""

from typing import Any

from flower_amc.data import Frames
from flower_amc.metrics.scoring import recalibrate, tally
from flower_amc.strategy import Client, Weights, handler, scoring
from flower_amc.strategy.inference import Trained
from sim.methods import find_method
from sim.runs import checkpoint


class ScoringClient(Client):
    @handler
    def estimate_statistics(self, weights: Weights) -> dict[str, Any]:
        learner = self.learner()
        learner.load(weights)
        recalibrate(learner.module, self._site.dataset.train, self._site.blueprint)
        buffers = {k: v for k, v in learner.weights().items() if k not in learner.parameters}
        return {"statistics": scoring(buffers)}

    @handler
    def score_held_out(
        self, weights: Weights, part: str, crossings: list[str], state: bytes
    ) -> dict[str, Any]:
        learner, method = self.learner(), find_method(self.settings.method)
        learner.load(weights)
        frames: Frames = getattr(self._site.dataset, part)
        trained = Trained(method, crossings, checkpoint.loads(state), self.round, self._rounds)
        counts = tally(learner.module, frames, self._site.blueprint, trained, self.index)
        return {"tally": scoring(counts.model_dump_json())}

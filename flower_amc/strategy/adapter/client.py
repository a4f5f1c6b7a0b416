"""The one client of all Flower strategies."""

import json
import math
from typing import Any

from flower_amc.link.coding import real_floats
from flower_amc.strategy.client import Client, handler
from flower_amc.strategy.payloads import Weights, peek

HONOURED = ("lr", "proximal-mu", "clipping_norm", "server-round", "dpfedavg_adaptive_clip_enabled")


class ConventionalClient(Client):
    """Honours the config keys of Flower's strategies: lr, proximal-mu and clipping_norm."""

    @handler
    def train(self, weights: Weights, config: str, private: bool = False) -> dict[str, Any]:
        asked, learner = json.loads(config), self.learner()
        learner.load(weights)
        learner.lr, mu = asked.get("lr", learner.lr), asked.get("proximal-mu")
        losses = self.train_locally(
            learner, lambda: learner.pull_towards(weights, mu) if mu else None
        )
        trained, clipped = learner.weights(), None
        if "clipping_norm" in asked:
            start = peek(weights)
            shown = real_floats(trained) if private else learner.parameters
            moves = {name: trained[name] - start[name] for name in shown}
            norm = math.hypot(*(float(move.norm()) for move in moves.values()))
            clipped = int(norm > asked["clipping_norm"])
            if clipped:
                scale = asked["clipping_norm"] / norm
                trained |= {name: start[name] + scale * move for name, move in moves.items()}
        losses = [0.0] * len(losses) if private else losses
        return {"weights": trained, "losses": losses, "clipped": clipped}

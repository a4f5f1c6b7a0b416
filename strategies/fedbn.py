"""FedBN (Li et al., ICLR 2021)."""

from typing import Any

from flower_amc.models import Blueprint
from flower_amc.strategy import Client, Learner, Round, Weights, changes, handler, scoring
from strategies.fedavg import FedeAMC


def parted(learner: Learner) -> tuple[Weights, Weights]:
    """What is shared, and the BatchNorm layers."""
    weights, norms = learner.weights(), tuple(learner.batch_norms)
    own = {name: tensor for name, tensor in weights.items() if name.startswith(norms)}
    return {name: tensor for name, tensor in weights.items() if name not in own}, own


class FedBNClient(Client):
    @handler
    def train(self, weights: Weights) -> dict[str, Any]:
        learner = self.learner()
        learner.load({**self.initial_weights(), **(self.recall("norms") or {}), **weights})
        losses = self.train_locally(learner)
        shared, own = parted(learner)
        self.keep("norms", own or None)
        upload = changes(shared, weights) if self.options.send == "updates" else shared
        return {"upload": upload, "losses": losses}

    @handler
    def reveal(self) -> dict[str, Any]:
        return {"norms": scoring(self.recall("norms") or {})}


class FedBN(FedeAMC):
    """FedAvg in which each client keeps its BatchNorm layers to itself."""

    client = FedBNClient
    personal = True
    remembers = ()

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.weights, self.first_norms = parted(self.learner())

    def whole_model(self, round: Round, client: int) -> Weights:
        return {**self.first_norms, **round.ask(client, "reveal")["norms"], **self.weights}

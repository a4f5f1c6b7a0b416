"""FedeAMC: federated averaging."""

from collections.abc import Iterable
from typing import Any, Literal

from flower_amc.models import Blueprint
from flower_amc.settings import Settings
from flower_amc.strategy import (
    Average,
    Client,
    Learner,
    Method,
    Round,
    Section,
    Weights,
    broadcast,
    changed_by,
    changes,
    handler,
    setting,
)


class FedAvgOptions(Section):
    send: Literal["weights", "updates"] = setting("weights", "what clients upload")


class FedAvgClient(Client):
    @handler
    def train(self, weights: Weights) -> dict[str, Any]:
        learner = self.learner()
        learner.load(weights)
        losses = self.train_locally(learner, lambda: self.adjust_gradients(learner, weights))
        trained = learner.weights()
        upload = changes(trained, weights) if self.options.send == "updates" else trained
        return {"upload": self.prepare(upload), "losses": losses}

    def adjust_gradients(self, learner: Learner, received: Weights) -> None:
        """For variants: called before each local step."""

    def prepare(self, upload: Weights) -> Any:
        """For variants: what is sent of the upload."""
        return upload


class FedeAMC(Method):
    """FedeAMC: clients train the whole model; the server averages it, weighted by |D_m|."""

    client: type[Client] = FedAvgClient
    Options: type[Section] = FedAvgOptions
    remembers: tuple[str, ...] = ("weights",)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.weights: Weights = self.learner().weights()

    @classmethod
    def own_local_steps(cls, settings: Settings) -> int:
        return settings.fedavg_local_steps

    def play_round(self, round: Round) -> list[float]:
        losses: list[float] = []

        def replies() -> Iterable[dict[str, Any]]:
            for reply in round.ask_all("train", weights=broadcast(self.weights)):
                losses.extend(reply["losses"])
                yield reply

        if not (mean := self.combine(replies())):
            return []
        self.weights = changed_by(self.weights, mean) if self.options.send == "updates" else mean
        return losses

    def combine(self, replies: Iterable[dict[str, Any]]) -> Weights:
        """The clients' uploads as one, or nothing if none arrived."""
        average = Average()
        for reply in replies:
            average.add(reply["upload"], reply["frames"])
        return average.result()

    def whole_model(self, round: Round, client: int) -> Weights:
        return self.weights

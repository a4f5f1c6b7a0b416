"""Local training: the baseline without communication."""

from typing import Any

from flower_amc.settings import Settings
from flower_amc.strategy import Client, Method, Round, Segment, Weights, handler, scoring


class LocalClient(Client):
    @property
    def model(self) -> Segment:
        return Segment(self, "model", slice(None))

    @handler
    def train(self) -> dict[str, Any]:
        losses = self.train_locally(self.model.load())
        self.model.save()
        return {"losses": losses}

    @handler
    def reveal(self) -> dict[str, Any]:
        return {"weights": scoring(self.model.weights())}


class Local(Method):
    """No communication: each client trains its own model on its own frames."""

    client = LocalClient
    personal = True
    remembers = ()

    @classmethod
    def own_local_steps(cls, settings: Settings) -> int:
        return settings.fedavg_local_steps

    def play_round(self, round: Round) -> list[float]:
        return [loss for reply in round.ask_all("train") for loss in reply["losses"]]

    def whole_model(self, round: Round, client: int) -> Weights:
        return round.ask(client, "reveal")["weights"]

    def delivered_stages(self) -> slice:
        return slice(0)

    def held_bytes(self, input_bytes: int) -> int:
        return 3 * self.settings.clients * self.learner().nbytes  # a checkpoint copies them twice

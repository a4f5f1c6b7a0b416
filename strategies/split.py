"""SplitAMC: Algorithm 1 of the paper."""

from typing import Any

from torch import Tensor

from flower_amc.models import Blueprint
from flower_amc.strategy import Client, Method, Round, Segment, Weights, handler, relayed, scoring


class SplitClient(Client):
    @property
    def lower(self) -> Segment:
        return Segment(self, "lower", slice(self.settings.model.cut))

    @handler
    def forward(self, step: int, lower: Weights | None = None) -> dict[str, Any]:
        self.lower.hold(lower)
        smashed, labels = self.lower.forward(step)  # eq. 5
        return {"smashed": smashed, "labels": labels}

    @handler
    def backward(self, step: int, gradient: Tensor) -> dict[str, Any]:
        self.lower.backward(step, gradient)  # eq. 9
        return self.end_turn() if step == self.steps - 1 else {}

    def end_turn(self) -> dict[str, Any]:
        return {"lower": self.for_next_client(self.lower.release())}  # eq. 10

    def for_next_client(self, weights: Weights) -> Any:
        return relayed(weights) if self.settings.clients > 1 else scoring(weights)


class SplitAMC(Method):
    """SplitAMC: clients take turns on the lower segment and relay it; the server has the upper."""

    client: type[Client] = SplitClient
    parallel = False
    takes_turns = True
    remembers: tuple[str, ...] = ("lower", "upper", "last_client")
    training_only = ("lower", "last_client")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.cut = self.settings.model.cut
        self.lower: Weights = self.learner(slice(self.cut)).weights()  # only passed along
        self.upper = self.learner(slice(self.cut, None))
        self.last_client = -1

    def play_round(self, round: Round) -> list[float]:
        client = round.next_client(after=self.last_client)
        if client is None:
            return []
        self.last_client = client
        losses, reply = self.train_with(round, client, relayed(self.lower))
        self.lower = reply["lower"]
        return losses

    def train_with(self, round: Round, client: int, lower: Any) -> tuple[list[float], Any]:
        """One client's turn. Returns its losses and its last reply."""
        losses = []
        for step in range(round.steps):
            sent = round.ask(client, "forward", step=step, lower=None if step else lower)
            loss, gradient = self.step_on(sent, round.progress(step))
            reply = round.ask(client, "backward", step=step, gradient=gradient)
            losses.append(loss)
        return losses, reply

    def step_on(self, sent: dict[str, Any], progress: float) -> tuple[float, Tensor | None]:
        """Eq. 7 to 9 on the server. Returns the loss, and its gradient at what arrived."""
        return self.upper.fit(sent["smashed"], sent["labels"], progress)

    def whole_model(self, round: Round, client: int) -> Weights:
        return {**self.lower, **self.upper.weights()}

    def crossings(self) -> list[str]:
        return [f"uplink:{self.cut}"]

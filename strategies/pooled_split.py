"""Split learning on batches that are drawn from several clients."""

from typing import Any

import torch
from torch import Tensor

from flower_amc.models import Blueprint
from flower_amc.randomness import generator
from flower_amc.settings import Settings
from flower_amc.strategy import Client, Learner, Method, Round, Weights, broadcast, handler


class PooledClient(Client):
    @property
    def lower(self) -> Learner:
        return self.learner(slice(self.settings.model.cut))

    @handler
    def forward(self, step: int, size: int, weights: Weights) -> dict[str, Any]:
        (front, _), (inputs, labels) = self.lower.parted_at_batchnorm, self.batch(step, size)
        self.keep("weights", weights)
        front.load(weights)
        return {"smashed": front.forward(inputs), "labels": labels}

    @handler
    def backward(self, step: int, size: int, gradient: Tensor) -> dict[str, Any]:
        front, _ = self.lower.parted_at_batchnorm
        front.load(self.recall("weights"))
        self.keep("weights", None)
        front.replay(self.batch(step, size)[0])
        front.backward(gradient)
        return {"slopes": {k: p.grad for k, p in front.parameters.items() if p.grad is not None}}

    @handler
    def infer(self) -> dict[str, Any]:
        return {"smashed": self.lower.forward(self.batch(0)[0])}


class PooledSplit(Method):
    """Each step joins a few frames of many clients into one batch, with one lower segment."""

    client = PooledClient
    remembers = ("front", "rest", "upper")
    training_only = remembers

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.cut = self.settings.model.cut
        self.lower, self.upper = self.learner(slice(self.cut)), self.learner(slice(self.cut, None))
        # BatchNorm needs the joined batch, so from the first such layer on, the server trains it.
        self.front, self.rest = self.lower.parted_at_batchnorm

    @classmethod
    def trainers(cls, settings: Settings) -> int:
        return 1

    def play_round(self, round: Round) -> list[float]:
        batch = self.settings.batch_size
        clients = round.draw(min(batch, self.settings.participants))
        order = generator(self.settings.seed, "sizes", round.number).permutation(len(clients))
        sizes = {c: (batch + int(at)) // len(clients) for c, at in zip(clients, order, strict=True)}
        return [loss for step in range(round.steps) for loss in self.step(round, step, sizes)]

    def step(self, round: Round, step: int, sizes: dict[int, int]) -> list[float]:
        def ask(handler: str, name: str, values: dict[int, Any]) -> list[dict[str, Any]]:
            asked = [(c, {"step": step, "size": sizes[c], name: v}) for c, v in values.items()]
            return list(round.ask_each(asked, handler))

        sent = ask("forward", "weights", dict.fromkeys(sizes, broadcast(self.front.weights())))
        parts = {reply["client"]: sizes[reply["client"]] for reply in sent}
        if sum(parts.values()) < 2:
            return []
        smashed, labels = (
            torch.cat([reply[key] for reply in sent]) for key in ("smashed", "labels")
        )
        loss, gradient = self.upper.backward_loss(self.rest.forward(smashed), labels)
        joined: Any = self.rest.backward(gradient)  # type: ignore[arg-type]
        gradients = dict(zip(parts, joined.split(list(parts.values())), strict=True))
        for reply in ask("backward", "gradient", gradients):
            self.front.add_gradients(reply["slopes"])
        for learner in (self.front, self.rest, self.upper):
            learner.step(round.progress(step))
        return [loss]

    def whole_model(self, round: Round, client: int) -> Weights:
        return {**self.lower.weights(), **self.upper.weights()}

    def crossings(self) -> list[str]:
        return [f"uplink:{self.cut}"]

    def infer(self, round: Round) -> None:
        (sent,) = round.ask_all("infer")
        self.upper.forward(sent["smashed"])

"""SCAFFOLD (Karimireddy et al., ICML 2020)."""

from typing import Any, Literal

import torch

from flower_amc.models import Blueprint
from flower_amc.strategy import (
    Average,
    Client,
    Round,
    Section,
    Weights,
    broadcast,
    changed_by,
    changes,
    handler,
    setting,
)
from strategies.fedavg import FedeAMC


class ScaffoldOptions(Section):
    send: Literal["updates"] = setting("updates", "what clients upload")
    server_lr: float = setting(1.0, "factor on their mean", gt=0)


class ScaffoldClient(Client):
    @handler
    def train(self, weights: Weights, control: Weights) -> dict[str, Any]:
        learner = self.learner()
        learner.load(weights)
        fresh = {name: torch.zeros_like(tensor) for name, tensor in control.items()}
        own = self.recall("control") or {name: zero.clone() for name, zero in fresh.items()}

        def correct() -> None:
            # The mean gradient is option II's variate under plain SGD, and suits any optimiser.
            for name, parameter in learner.parameters.items():
                if parameter.grad is not None:
                    fresh[name] += parameter.grad / self.steps
                    parameter.grad += control[name] - own[name]

        losses = self.train_locally(learner, correct)
        self.keep("control", fresh)
        upload = changes(learner.weights(), weights)
        return {"upload": upload, "control": changes(fresh, own), "losses": losses}


class Scaffold(FedeAMC):
    """FedAvg whose clients correct each gradient by how theirs differ from everyone's."""

    client = ScaffoldClient
    Options = ScaffoldOptions
    remembers = ("control",)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        trained = self.learner().parameters
        self.control: Weights = {name: p.new_zeros(p.shape) for name, p in trained.items()}

    def play_round(self, round: Round) -> list[float]:
        updates, controls, losses = Average(), Average(), list[float]()
        shared = {"weights": broadcast(self.weights), "control": broadcast(self.control)}
        for reply in round.ask_all("train", **shared):
            updates.add(reply["upload"], reply["relative_size"])
            controls.add(reply["control"], reply["relative_size"])
            losses += reply["losses"]
        if losses:
            step = {k: self.options.server_lr * mean for k, mean in updates.result().items()}
            moves = {k: total / self.settings.clients for k, total in controls.total.items()}
            self.weights, self.control = (
                changed_by(self.weights, step),
                changed_by(self.control, moves),
            )
        return losses

    def held_bytes(self, input_bytes: int) -> int:
        return 3 * self.settings.clients * self.learner().nbytes  # a checkpoint copies them twice

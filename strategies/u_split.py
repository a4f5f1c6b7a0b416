"""U-shaped split learning (Vepakomma et al., 2018)."""

from typing import Any

from torch import Tensor

from flower_amc.errors import InputError
from flower_amc.models import Blueprint
from flower_amc.strategy import Round, Segment, Weights, handler
from strategies.split import SplitAMC, SplitClient


class USplitClient(SplitClient):
    @property
    def head(self) -> Segment:
        return Segment(self, "head", slice(-1, None))

    @handler
    def forward(self, step: int, lower: Weights | None = None) -> dict[str, Any]:
        self.head.hold(lower)  # both ends travel as one, and each loads its own part
        return {"smashed": super().forward(step, lower)["smashed"]}

    @handler
    def classify(self, step: int, features: Tensor) -> dict[str, Any]:
        loss, gradient = self.head.load().fit(features, self.batch(step)[1], self.progress(step))
        self.head.save()
        return {"loss": loss, "gradient": gradient}

    def end_turn(self) -> dict[str, Any]:
        return {"lower": self.for_next_client({**self.lower.release(), **self.head.release()})}


class USplit(SplitAMC):
    """Clients hold and relay the last stage too, so labels never leave them."""

    client = USplitClient
    remembers = ()

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.lower = {**self.lower, **self.learner(slice(-1, None)).weights()}
        self.upper = self.learner(slice(self.cut, -1))
        if not list(self.upper.module.children()):
            raise InputError("u-split needs a stage between model.cut and the last one.")

    def train_with(self, round: Round, client: int, lower: Any) -> tuple[list[float], Any]:
        losses = []
        for step in range(round.steps):
            smashed = round.ask(client, "forward", step=step, lower=None if step else lower)[
                "smashed"
            ]
            judged = round.ask(client, "classify", step=step, features=self.upper.forward(smashed))
            gradient = self.upper.backward(judged["gradient"])
            self.upper.step(round.progress(step))
            reply = round.ask(client, "backward", step=step, gradient=gradient)
            losses.append(judged["loss"])
        return losses, reply

    def crossings(self) -> list[str]:
        return [f"uplink:{self.cut}", "downlink:-1"]

"""FedBuff (Nguyen et al., AISTATS 2022)."""

from itertools import islice
from typing import Any, Literal

from flower_amc.errors import InputError
from flower_amc.settings import Settings
from flower_amc.strategy import Average, Round, Section, broadcast, changed_by, setting
from strategies.fedavg import FedeAMC


class FedBuffOptions(Section):
    send: Literal["updates"] = setting("updates", "what clients upload")
    buffer: int | None = setting(None, "updates a round; unset is half of those who train", ge=1)
    server_lr: float = setting(1.0, "factor on their mean", gt=0)
    staleness: float = setting(0.5, "an update τ rounds old counts (1 + τ)^-staleness", ge=0)


class FedBuff(FedeAMC):
    """Asynchronous FedAvg: a round takes the first updates to arrive, however old their model."""

    Options = FedBuffOptions
    remembers = ()

    @classmethod
    def read_options(cls, settings: Settings) -> Any:
        options = super().read_options(settings)
        if (options.buffer or 0) > settings.participants:
            raise InputError(f"strategy.buffer is above the {settings.participants} who train.")
        return options

    @classmethod
    def trainers(cls, settings: Settings) -> int:
        return cls.read_options(settings).buffer or (settings.participants + 1) // 2

    def play_round(self, round: Round) -> list[float]:
        shared = broadcast(self.weights)
        for client in round.clients:
            round.send(client, "train", weights=shared)
        updates, frames, losses = Average(), 0, list[float]()
        for reply in islice(round.arrivals(), self.trainers(self.settings)):
            discount = (1 + round.number - reply["round"]) ** -self.options.staleness
            updates.add(reply["upload"], reply["frames"] * discount)
            frames, losses = frames + reply["frames"], losses + reply["losses"]
        if losses:
            size = self.options.server_lr * updates.weight / frames
            step = {name: size * mean for name, mean in updates.result().items()}
            self.weights = changed_by(self.weights, step)
        return losses

    def held_bytes(self, input_bytes: int) -> int:
        return 3 * self.settings.participants * self.learner().nbytes  # all replies in flight

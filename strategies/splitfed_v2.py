"""SplitFed V2 (Thapa et al., AAAI 2022)."""

from contextlib import suppress
from typing import Any

from flower_amc.randomness import generator
from flower_amc.strategy import Average, Late, Round, broadcast
from strategies.split import SplitAMC, SplitClient


class SplitFedClient(SplitClient):
    def end_turn(self) -> dict[str, Any]:
        return {"lower": self.lower.release()}


class SplitFedV2(SplitAMC):
    """SplitFed V2: lower segments are averaged; one upper segment serves them in random order."""

    client = SplitFedClient
    takes_turns = False
    remembers = ()

    def play_round(self, round: Round) -> list[float]:
        shared, lowers, losses = broadcast(self.lower), Average(), []
        order = generator(self.settings.seed, "order", round.number).permutation(round.clients)
        for client in order.tolist():
            with suppress(Late):
                own_losses, reply = self.train_with(round, client, shared)
                lowers.add(reply["lower"], reply["frames"])
                losses += own_losses
        self.lower = lowers.result() or self.lower
        return losses

    def held_bytes(self, input_bytes: int) -> int:
        lower = self.learner(slice(self.cut))
        optimizer = lower.nbytes - sum(tensor.nbytes for tensor in lower.weights().values())
        return 3 * self.settings.clients * optimizer

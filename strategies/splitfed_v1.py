"""SplitFed V1 (Thapa et al., AAAI 2022)."""

from contextlib import suppress
from typing import Any

from flower_amc.strategy import Average, Late, Round, broadcast
from strategies.split import SplitAMC
from strategies.splitfed_v2 import SplitFedClient


class FreshClient(SplitFedClient):
    def end_turn(self) -> dict[str, Any]:
        self.lower.reset_optimizer()  # as the server does for this client's upper segment
        return super().end_turn()


class SplitFedV1(SplitAMC):
    """SplitFed V1: each client trains with its own upper segment, and both are averaged."""

    client = FreshClient
    takes_turns = False
    remembers = ()

    def play_round(self, round: Round) -> list[float]:
        shared, lowers, uppers, losses = broadcast(self.lower), Average(), Average(), []
        start = {name: tensor.clone() for name, tensor in self.upper.weights().items()}
        # The clients are independent, so serving them in turn needs one copy in place of M.
        for client in round.clients:
            self.upper.load(start)
            with suppress(Late):
                own_losses, reply = self.train_with(round, client, shared)
                lowers.add(reply["lower"], reply["frames"])
                uppers.add(self.upper.weights(), reply["frames"])
                losses += own_losses
        self.lower = lowers.result() or self.lower
        self.upper.load(uppers.result() or start)
        return losses

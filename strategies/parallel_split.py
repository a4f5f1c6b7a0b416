"""Parallel split learning, without any sharing of lower segments."""

from contextlib import suppress
from typing import Any

from flower_amc.strategy import Late, Round, Weights, handler, scoring
from strategies.split import SplitAMC, SplitClient


class ParallelSplitClient(SplitClient):
    def end_turn(self) -> dict[str, Any]:
        return {}

    @handler
    def reveal(self) -> dict[str, Any]:
        return {"lower": scoring(self.lower.weights())}


class ParallelSplit(SplitAMC):
    """Each client keeps its own lower segment; the upper one steps on their mean gradient."""

    client = ParallelSplitClient
    takes_turns = False
    personal = True
    remembers = ()

    def play_round(self, round: Round) -> list[float]:
        losses: list[float] = []
        for step in range(round.steps):
            before = len(losses)
            for client in round.clients:
                with suppress(Late):
                    sent = round.ask(client, "forward", step=step)
                    loss, gradient = self.upper.backward_loss(sent["smashed"], sent["labels"])
                    losses.append(loss)
                    round.ask(client, "backward", step=step, gradient=gradient)
            for parameter in self.upper.parameters.values():
                if parameter.grad is not None:
                    parameter.grad /= len(losses) - before
            self.upper.step(round.progress(step))
        return losses

    def whole_model(self, round: Round, client: int) -> Weights:
        return {**round.ask(client, "reveal")["lower"], **self.upper.weights()}

    def delivered_stages(self) -> slice:
        return slice(self.cut, None)

    def held_bytes(self, input_bytes: int) -> int:
        return 3 * self.settings.clients * self.learner(slice(self.cut)).nbytes

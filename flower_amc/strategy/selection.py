"""Who trains in a round."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from flower_amc.randomness import generator
from flower_amc.settings import Settings

BY_CHANNEL = ("best-channel", "proportional-fair")


class Selector:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # The rates that each client has had in its turns, added up; and who is next in the ring.
        served = np.zeros(settings.clients * (settings.selection == "proportional-fair"))
        self.state: dict[str, Any] = {"served": served, "next": 0}

    def choose(
        self,
        number: int,
        count: int,
        gains: Callable[[], np.ndarray],
        can: Callable[[int], bool],
        candidates: int,
    ) -> list[int]:
        """The first `count` who `can`, of round `number`'s first `candidates`."""
        settings, rng = self.settings, generator(self.settings.seed, "chosen", number)
        served = self.state["served"]
        if settings.selection == "random":
            ranked = rng.choice(settings.clients, candidates, replace=False)
        elif settings.selection == "round-robin":
            ranked = (np.arange(candidates) + self.state["next"]) % settings.clients
        else:
            rates = np.log1p(10 ** (settings.uplink.reference_snr_db / 10) * gains())
            merits = rates / (served + 1e-200) if len(served) else rates
            order = rng.permutation(settings.clients)  # so that chance settles a tie
            best = order[np.argpartition(-merits[order], candidates - 1)[:candidates]]
            ranked = best[np.argsort(-merits[best], kind="stable")]
        chosen = list(islice(filter(can, ranked.tolist()), max(0, count)))
        if chosen:
            self.state["next"] = chosen[-1] + 1
        if len(served):
            served[chosen] += rates[chosen]
        return chosen

"""Federated averaging by over-the-air computation."""

from collections.abc import Iterable
from typing import Any

from flower_amc.errors import InputError
from flower_amc.settings import Settings
from flower_amc.strategy import Weights, in_air
from strategies.fedavg import FedAvgClient, FedeAMC


class AirCompClient(FedAvgClient):
    def prepare(self, upload: Weights) -> Any:
        # The air can only add, so each client applies its own weight. Those average 1.
        return in_air({name: tensor * self.relative_size for name, tensor in upload.items()})


class AirComp(FedeAMC):
    """FedAvg summed in the air: one airtime and one noise draw for all clients."""

    client = AirCompClient
    remembers = ()

    @classmethod
    def read_options(cls, settings: Settings) -> Any:
        if settings.uplink.kind == "digital":
            raise InputError("aircomp adds analog signals, so uplink.kind cannot be digital.")
        return super().read_options(settings)

    def combine(self, replies: Iterable[dict[str, Any]]) -> Weights:
        heard = 0.0
        total: Weights = {}
        for reply in replies:
            heard += reply["relative_size"] * reply["heard"]
            total = reply.get("upload", total)
        return {name: tensor / heard for name, tensor in total.items()}

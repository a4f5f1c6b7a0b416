"""What a node does for the run's checkpoint."""

from typing import Any

from flower_amc.strategy import Client, handler
from flower_amc.strategy.payloads import unbooked


class CheckpointClient(Client):
    @handler
    def give_state(self) -> dict[str, Any]:
        return {name: unbooked(self.recall(name)) for name in self._state}

    @handler
    def take_state(self, **state: Any) -> None:
        for name, value in state.items():
            self.keep(name, value)

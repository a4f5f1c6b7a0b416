"""What runs inside one of the pool's Ray actors."""

import contextlib
import os
import time
from typing import Any

from sim.engines.host import Host, Simulation
from sim.engines.lanes import Lane, MemoryLane, Parcel
from sim.engines.wire import Records


class Worker:
    def __init__(self, simulation: Simulation, folder: str) -> None:
        self.simulation, self.lane = simulation, Lane()
        self.host: Host | None = None  # built on first use, so that its errors reach the driver
        self.last_state: Records = {}
        with contextlib.suppress(OSError):  # on another machine it may not exist
            os.chdir(folder)

    def join(self, path: str, token: bytes) -> bool:
        self.lane = MemoryLane.join(path, token)
        return isinstance(self.lane, MemoryLane)

    def handle(self, batch: list[Parcel], places: dict[int, Any]) -> tuple[list[Parcel], float]:
        """The replies, and the seconds that they took."""
        host = self.host = self.host or Host(self.simulation)
        results, start = [], time.perf_counter()
        for wire, state in self.lane.fetch_call(batch, places):
            before = self.last_state if state is None else state
            reply, self.last_state = host.handle(wire, before)
            results.append((reply, None if self.last_state == before else self.last_state))
        return self.lane.stow_replies(results), time.perf_counter() - start

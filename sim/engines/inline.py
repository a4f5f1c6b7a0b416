"""Calls the ClientApp in this process."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

from flower_amc.randomness import leave_globals_alone
from flower_amc.threads import heed, use_threads
from sim.engines.grid import Delivery
from sim.engines.host import Host, Simulation
from sim.engines.wire import Records, Wire

_LEAST_SECONDS = 0.01  # a quicker message is mostly Python, which runs one thread at a time


class Inline:
    """One message at a time, in the caller's thread."""

    workers, shares_memory = 0, True

    def __init__(self, simulation: Simulation) -> None:
        self.host = Host(simulation)
        self.states: dict[int, Records] = {}
        self._alone = threading.Lock()  # Flower's old server calls from several threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def _handle(self, node: int, wire: Wire) -> Wire:
        reply, self.states[node] = self.host.handle(wire, self.states.get(node, {}))
        return reply

    def submit(self, deliveries: list[Delivery]) -> list[Future[Wire]]:
        futures: list[Future[Wire]] = []
        for node, _, wire in deliveries:
            futures.append(Future())
            with self._alone:
                futures[-1].set_result(self._handle(node, wire))
        return futures


def _set_up_thread(threads: int, stop: threading.Event) -> None:
    heed(stop)
    leave_globals_alone()
    use_threads(threads)


class SideBySide(Inline):
    """Several clients at once, on threads. It is for code that shares no state between them."""

    def __init__(self, simulation: Simulation, workers: int, threads: int) -> None:
        super().__init__(simulation)
        self.workers, self._stop = workers, threading.Event()
        self._pool = ThreadPoolExecutor(workers, "client", _set_up_thread, (threads, self._stop))
        self._working: dict[int, Future[Wire]] = {}  # each node's latest
        self._seconds = 1.0  # of computing, that a message has lately taken

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def _handle(self, node: int, wire: Wire, earlier: Future[Wire] | None = None) -> Wire:
        if earlier:
            wait([earlier])
        start = time.thread_time()
        reply = super()._handle(node, wire)
        self._seconds = 0.75 * self._seconds + 0.25 * (time.thread_time() - start)
        return reply

    def submit(self, deliveries: list[Delivery]) -> list[Future[Wire]]:
        self._working = {node: each for node, each in self._working.items() if not each.done()}
        if not self._working and self._seconds < _LEAST_SECONDS:
            return super().submit(deliveries)
        futures = []
        for node, _, wire in deliveries:
            self._working[node] = self._pool.submit(
                self._handle, node, wire, self._working.get(node)
            )
            futures.append(self._working[node])
        return futures

"""What runs inside one of the pool's Ray actors."""

import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from sim.engines.host import Host, Simulation
from sim.engines.lanes import Lane, MemoryLane, WireAndState
from sim.engines.lines import answer_calls
from sim.engines.wire import Records


class BatchReplies(NamedTuple):
    replies: list[WireAndState]  # to the batch's first messages
    given_up: int  # of its last
    seconds: float


def _drained(take: Callable[[], WireAndState]) -> Iterator[WireAndState]:
    """A deque's items, which another thread may be taking too."""
    with contextlib.suppress(IndexError):
        while True:
            yield take()


class Worker:
    _working: Future[None]

    def __init__(self, simulation: Simulation, folder: str) -> None:
        self.simulation, self.lane = simulation, Lane()
        self.host: Host | None = None  # built on first use, so that its errors reach the driver
        self.last_state: Records = {}
        self._helper, self._done = ThreadPoolExecutor(1), deque[WireAndState]()
        with contextlib.suppress(OSError):  # on another machine it may not exist
            os.chdir(folder)

    def join(self, path: str, token: bytes) -> bool:
        self.lane = MemoryLane.join(path, token)
        return isinstance(self.lane, MemoryLane)

    def listen(self, calls_path: str, replies_path: str) -> None:
        answer_calls(self, calls_path, replies_path)

    def handle(
        self, batch: list[WireAndState], places: dict[int, Any], patience_s: float | None
    ) -> BatchReplies:
        """After `patience_s` it gives up the messages that it has not begun, for other workers."""
        host = self.host = self.host or Host(self.simulation)
        waiting, start = deque(self.lane.fetch_call(batch, places)), time.perf_counter()
        if patience_s is None or len(batch) == 1:
            self._work(host, waiting)
        else:
            self._working = self._helper.submit(self._work, host, waiting)
            with contextlib.suppress(TimeoutError):
                self._working.result(patience_s)
        given_up = len(list(_drained(waiting.pop)))
        return self._progress(given_up, time.perf_counter() - start)

    def finish(self) -> BatchReplies:
        """The message that it was in the middle of."""
        self._working.result()
        return self._progress(0, math.inf)

    def _work(self, host: Host, waiting: deque[WireAndState]) -> None:
        for wire, state in _drained(waiting.popleft):
            before = self.last_state if state is None else state
            reply, self.last_state = host.handle(wire, before)
            self._done.append((reply, None if self.last_state == before else self.last_state))

    def _progress(self, given_up: int, seconds: float) -> BatchReplies:
        return BatchReplies(
            self.lane.stow_replies(list(_drained(self._done.popleft))), given_up, seconds
        )

"""A pool of restartable Ray actors. Nodes' states stay here, in the driver."""

import math
import os
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import ray

from flower_amc.errors import RunError
from sim.engines.fitting import fit_workers
from sim.engines.grid import Delivery
from sim.engines.host import Simulation
from sim.engines.lanes import Lane, MemoryLane
from sim.engines.wire import Records, Wire
from sim.engines.worker import Worker

_ATTEMPTS = 3
_BATCH_SECONDS = 0.2  # quick messages travel together until they make this much work
_MOST_IN_BATCH = 256


class _Job(NamedTuple):
    node: int
    kind: str
    wire: Wire
    future: Future[Wire]


@dataclass
class _Seat:
    """The driver's view of one worker."""

    actor: Any
    last_node: int | None = None  # whose state, and perhaps autograd graph, it holds
    own_jobs: deque[_Job] = field(default_factory=deque)
    lane: Lane | None = None

    def _open_lane(self) -> Lane:
        if not hasattr(os, "memfd_create"):
            return Lane()
        lane, address = MemoryLane.create()
        return lane if ray.get(self.actor.join.remote(*address)) else Lane()

    def call(self, batch: list[_Job], states: dict[int, Records]) -> tuple[list, float]:
        held, self.last_node = self.last_node, None
        lane = self.lane = self.lane or self._open_lane()
        calls = [
            (job.wire, None if at == 0 and job.node == held else states.get(job.node, {}))
            for at, job in enumerate(batch)
        ]
        results, seconds = ray.get(self.actor.handle.remote(*lane.stow_call(calls)))
        return lane.fetch_replies(results), seconds


class RayPool:
    """Each worker has a thread here that feeds it. A node's messages are handled in order."""

    def __init__(self, simulation: Simulation, most_workers: int, cpus: float, gpus: float | None):
        self.workers, resources = fit_workers(most_workers, cpus, gpus)
        actor_class, shared = (
            ray.remote(Worker).options(enable_task_events=False, **resources),
            ray.put(simulation),
        )
        self._spawn = lambda: actor_class.remote(shared, str(Path.cwd()))
        self._seats = [_Seat(self._spawn()) for _ in range(self.workers)]
        self._states: dict[int, Records] = {}
        self._jobs: deque[_Job] = deque()
        self._behind: dict[int, deque[_Job]] = {}  # for each busy node, its later messages
        self._seconds: dict[str, float] = {}  # that a kind of message took last time
        self.errors, self.first_error = 0, ""  # of error replies
        self._changed, self._closed = threading.Condition(), False
        self._threads = [
            threading.Thread(target=self._feed, args=(seat,), daemon=True) for seat in self._seats
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for seat in self._seats:
                ray.kill(seat.actor)
        for thread in self._threads:
            thread.join(10)

    def submit(self, deliveries: list[Delivery]) -> list[Future[Wire]]:
        jobs = [_Job(*delivery, Future()) for delivery in deliveries]
        with self._changed:
            for job in jobs:
                if job.node in self._behind:
                    self._behind[job.node].append(job)
                    continue
                self._behind[job.node] = deque()
                holders = (seat.own_jobs for seat in self._seats if seat.last_node == job.node)
                next(holders, self._jobs).append(job)
            if jobs:
                self._changed.notify_all()
        return [job.future for job in jobs]

    def _feed(self, seat: _Seat) -> None:
        while batch := self._take(seat):
            try:
                results, seconds = self._call(seat, batch)
            except Exception as error:
                for job in batch:
                    with self._changed:
                        stuck = self._behind.pop(job.node)
                    for each in (job, *stuck):
                        each.future.set_exception(error)
                continue
            with self._changed:
                self._seconds[batch[0].kind] = seconds / len(batch)
                seat.last_node = batch[-1].node
                for job, ((_, _, failure), state) in zip(batch, results, strict=True):
                    if failure is not None:
                        self.errors, self.first_error = (
                            self.errors + 1,
                            self.first_error or failure.reason,
                        )
                    if state is not None:
                        self._states[job.node] = state
                    if self._behind[job.node]:
                        seat.own_jobs.append(self._behind[job.node].popleft())
                    else:
                        del self._behind[job.node]
            for job, (reply, _) in zip(batch, results, strict=True):
                job.future.set_result(reply)

    def _take(self, seat: _Seat) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or seat.own_jobs or self._jobs)
            if self._closed:
                return []
            batch = [(seat.own_jobs or self._jobs).popleft()]
            quick = _BATCH_SECONDS / max(1e-6, self._seconds.get(batch[0].kind, math.inf))
            size = min(quick, _MOST_IN_BATCH, 1 + len(self._jobs) / self.workers)
            while len(batch) + 1 <= size and self._jobs and self._jobs[0].kind == batch[0].kind:
                batch.append(self._jobs.popleft())
            nodes = {job.node for job in batch}
            for other in self._seats:
                if other is not seat and other.last_node in nodes:
                    other.last_node = None
            return batch

    def _call(self, seat: _Seat, batch: list[_Job]) -> tuple[list, float]:
        for _ in range(_ATTEMPTS):
            try:
                return seat.call(batch, self._states)
            except ray.exceptions.RayTaskError as error:
                raise RunError(f"A worker cannot load the ClientApp: {error.cause!r}") from error
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[0]
                with self._changed:
                    if self._closed:
                        break
                    ray.kill(seat.actor)
                    seat.actor, seat.lane = self._spawn(), None
        raise RunError(
            f"A worker died {_ATTEMPTS} times on one message, perhaps of memory: {cause}"
        )

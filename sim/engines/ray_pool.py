"""A pool of restartable Ray actors. Nodes' states stay here, in the driver."""

import math
import os
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import ray

from flower_amc.errors import RunError
from sim.engines.fitting import fit_workers
from sim.engines.grid import Delivery
from sim.engines.host import Simulation, error_reply
from sim.engines.lanes import Lane, MemoryLane, WireAndState
from sim.engines.lines import Line, PipeLine
from sim.engines.private_names import ErrorCode
from sim.engines.wire import Records, Wire
from sim.engines.worker import Worker

_ATTEMPTS = 3
_BATCH_SECONDS = 0.2  # quick messages travel together until they make this much work
_MOST_IN_BATCH = 256


@dataclass
class _Job:
    node: int
    kind: str
    wire: Wire
    future: Future[Wire] = field(default_factory=Future)
    deaths: int = 0  # of workers that had it


@dataclass
class _WorkerHandle:
    """The driver's view of one worker."""

    actor: Any
    last_node: int | None = None  # while it is idle: whose state, and perhaps graph, it holds
    own_job: _Job | None = None  # that node's next
    ways: tuple[Lane, Line] | None = None

    def open_ways(self) -> tuple[Lane, Line]:
        if hasattr(os, "memfd_create"):
            lane, address = MemoryLane.create()
            if ray.get(self.actor.join.remote(*address)):
                return lane, PipeLine(self.actor)
        return Lane(), Line(self.actor)


class RayPool:
    """Each worker has a thread here that feeds it. A node's messages are handled in order.

    `as_flower` is for an app that may not wait for all replies: none is held up by a slow message
    in its batch, and a worker's death is an error reply. Otherwise its messages are redone.
    """

    shares_memory = False

    def __init__(
        self,
        simulation: Simulation,
        most_workers: int,
        cpus: float,
        gpus: float | None,
        as_flower: bool = False,
    ) -> None:
        self.workers, resources = fit_workers(most_workers, cpus, gpus)
        actor_class, shared = (
            ray.remote(Worker).options(enable_task_events=False, **resources),
            ray.put(simulation),
        )
        self._spawn = lambda: actor_class.remote(shared, str(Path.cwd()))
        self._handles, self._as_flower = (
            [_WorkerHandle(self._spawn()) for _ in range(self.workers)],
            as_flower,
        )
        self._states: dict[int, Records] = {}
        self._jobs: deque[_Job] = deque()
        self._behind: dict[int, deque[_Job]] = {}  # for each busy node, its later messages
        self._seconds: dict[str, float] = {}  # that a kind of message took last time
        self._changed, self._closed = threading.Condition(), False
        self._threads = [
            threading.Thread(target=self._feed, args=(worker,), daemon=True)
            for worker in self._handles
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for worker in self._handles:
                ray.kill(worker.actor)
        for thread in self._threads:
            thread.join(10)

    def submit(self, deliveries: list[Delivery]) -> list[Future[Wire]]:
        jobs = [_Job(*delivery) for delivery in deliveries]
        with self._changed:
            for job in jobs:
                if job.node in self._behind:
                    self._behind[job.node].append(job)
                else:
                    self._behind[job.node] = deque()
                    self._queue(job)
            if jobs:
                self._changed.notify_all()
        return [job.future for job in jobs]

    def _queue(self, job: _Job) -> None:
        for worker in self._handles:
            if worker.last_node == job.node:
                worker.own_job = job
                return
        self._jobs.append(job)

    def _feed(self, worker: _WorkerHandle) -> None:
        while taken := self._take(worker):
            batch, held = taken
            try:
                self._call(worker, batch, held)
            except ray.exceptions.RayTaskError as error:
                self._fail(batch, RunError(f"A worker cannot run the ClientApp: {error.cause!r}"))
            except ray.exceptions.RayError as error:
                self._replace_worker(worker, batch, str(error).strip().splitlines()[0])
            except Exception as error:
                self._fail(batch, error)

    def _take(self, worker: _WorkerHandle) -> tuple[list[_Job], int | None] | None:
        """A batch, and the node whose state the worker holds."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or worker.own_job or self._jobs)
            if self._closed:
                return None
            batch, held = [worker.own_job or self._jobs.popleft()], worker.last_node
            worker.own_job = worker.last_node = None
            kind = batch[0].kind
            quick = _BATCH_SECONDS / max(1e-6, self._seconds.get(kind, math.inf))
            size = min(quick, _MOST_IN_BATCH, 1 + len(self._jobs) / self.workers)
            while len(batch) + 1 <= size and self._jobs and self._jobs[0].kind == kind:
                if batch[0].deaths or self._jobs[0].deaths:  # alone, to find the one that kills
                    break
                batch.append(self._jobs.popleft())
            return batch, held

    def _call(self, worker: _WorkerHandle, batch: list[_Job], held: int | None) -> None:
        """What is dealt with leaves `batch`."""
        lane, line = worker.ways = worker.ways or worker.open_ways()
        calls = [
            (job.wire, None if at == 0 and job.node == held else self._states.get(job.node, {}))
            for at, job in enumerate(batch)
        ]
        patience_s = 2 * _BATCH_SECONDS if self._as_flower else None
        news = line.call("handle", *lane.stow_call(calls), patience_s)
        while batch:
            replies, given_up, seconds = news
            answered = list(zip(batch, lane.fetch_replies(replies), strict=False))
            with self._changed:
                self._seconds[batch[0].kind] = seconds / max(1, len(replies))
                self._jobs.extendleft(batch.pop() for _ in range(given_up))
                del batch[: len(replies)]
                if answered and not batch:
                    worker.last_node = answered[-1][0].node
                self._settle(answered)
            if batch:
                news = line.call("finish")

    def _settle(self, answered: list[tuple[_Job, WireAndState]]) -> None:
        for job, (reply, state) in answered:
            if state is not None:
                self._states[job.node] = state
            if self._behind[job.node]:
                self._queue(self._behind[job.node].popleft())
            else:
                del self._behind[job.node]
            job.future.set_result(reply)
        if self._jobs:
            self._changed.notify_all()

    def _replace_worker(self, worker: _WorkerHandle, batch: list[_Job], cause: str) -> None:
        with self._changed:
            if self._closed:
                return self._fail(batch, RunError("The run has ended."))
            ray.kill(worker.actor)
            worker.actor, worker.ways = self._spawn(), None
            for job in batch:
                job.deaths += 1
            if self._as_flower and len(batch) == 1:
                reply = error_reply(batch[0].wire, ErrorCode.UNKNOWN, f"Its process died: {cause}")
                return self._settle([(batch[0], (reply, None))])
            if batch[0].deaths == _ATTEMPTS:
                why = f"A worker died {_ATTEMPTS} times on one message, perhaps of memory: {cause}"
                return self._fail(batch, RunError(why))
            self._jobs.extendleft(reversed(batch))
            return self._changed.notify_all()

    def _fail(self, batch: list[_Job], error: Exception) -> None:
        with self._changed:
            for job in batch:
                for each in (job, *self._behind.pop(job.node)):
                    each.future.set_exception(error)

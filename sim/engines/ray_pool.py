"""A pool of restartable Ray actors. Nodes' states stay here, in the driver."""

import contextlib
import math
import os
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import ray

from flower_amc.errors import InputError, RunError
from sim.engines.grid import Delivery
from sim.engines.host import Host, Simulation
from sim.engines.wire import Records, Wire, for_ray

_ATTEMPTS = 3
_BATCH_SECONDS = 0.02  # quick messages travel together until they make this much work
_MOST_IN_BATCH = 256


class Worker:
    def __init__(self, simulation: Simulation, folder: str) -> None:
        self.simulation, self.host = simulation, None
        self.last_state: Records = {}
        with contextlib.suppress(OSError):  # on another machine it may not exist
            os.chdir(folder)

    def handle(self, batch: list[tuple[Wire, Records | None]]) -> tuple[list, float]:
        """A state of None is the one last held here; on the way back, it is an unchanged one."""
        host = self.host = self.host or Host(self.simulation)  # type: ignore[assignment]
        results, start = [], time.perf_counter()
        for wire, state in batch:
            before = self.last_state if state is None else state
            (metadata, content, error), self.last_state = host.handle(wire, before)
            changed = None if self.last_state == before else for_ray(self.last_state)
            results.append(((metadata, for_ray(content), error), changed))
        return results, time.perf_counter() - start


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


class RayPool:
    """Each worker has a thread here that feeds it. A node's messages are handled in order."""

    def __init__(self, simulation: Simulation, most_workers: int, cpus: float, gpus: float | None):
        """`gpus` a worker; None shares out whatever GPUs there are."""
        self.workers, resources = _fit(most_workers, cpus, gpus)
        actor_class, shared = ray.remote(Worker).options(**resources), ray.put(simulation)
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
            held, seat.last_node, calls = seat.last_node, None, []
            for job in batch:
                metadata, content, error = job.wire
                state = None if job.node == held else for_ray(self._states.get(job.node, {}))
                calls.append(((metadata, for_ray(content), error), state))
                held = None
            try:
                return ray.get(seat.actor.handle.remote(calls))
            except ray.exceptions.RayTaskError as error:
                raise RunError(f"A worker cannot load the ClientApp: {error.cause!r}") from error
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[0]
                with self._changed:
                    if self._closed:
                        break
                    ray.kill(seat.actor)
                    seat.actor = self._spawn()
        raise RunError(
            f"A worker died {_ATTEMPTS} times on one message, perhaps of memory: {cause}"
        )


def _fit(most_workers: int, cpus: float, gpus: float | None) -> tuple[int, dict[str, float]]:
    """How many workers the cluster holds, and what each reserves."""
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = min(cpus, max(machine.get("CPU", 0) for machine in machines))
    if gpus is None:
        with_gpus = [machine for machine in machines if machine.get("GPU")]
        seats = min(most_workers, sum(int(m.get("CPU", 0) // (cpus or 1)) for m in with_gpus))
        gpus = 1 / math.ceil(seats / sum(m["GPU"] for m in with_gpus)) if seats else 0
        gpus = math.floor(gpus * 1000) / 1000
    room = sum(
        int(min(m.get("CPU", 0) / cpus, m.get("GPU", 0) / gpus if gpus else math.inf) + 1e-6)
        for m in machines
        if cpus
    )
    if not room:
        raise InputError(f"No Ray node has {cpus:g} CPUs and {gpus:g} GPUs for one client.")
    return min(most_workers, room), {"num_cpus": cpus, "num_gpus": gpus}

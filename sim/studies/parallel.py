"""Cells in parallel on Ray. Workers send their files back, so no file system need be shared."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import ray

from flower_amc import plugins
from flower_amc.data import Dataset
from sim.engines.fitting import fit_workers
from sim.engines.ray_session import RayOptions
from sim.runs.folder import RunFolder
from sim.studies.cells import Cell
from sim.studies.folder import Study
from sim.studies.tasks import Outlet, Task, record_failure

_PROGRESS_SECONDS = 1.0


def _events(task: Task, dataset: Dataset) -> Iterator[tuple]:
    """Perform a task on the inline engine, yielding its files, its progress and its failure."""
    events: queue.Queue[tuple | None] = queue.Queue(maxsize=2)
    reported = 0.0

    def advance(done: float, total: float, note: str) -> None:
        nonlocal reported
        if done >= total or time.monotonic() - reported > _PROGRESS_SECONDS:
            reported = time.monotonic()
            events.put(("progress", done, total, note))

    def work() -> None:
        try:
            outlet = Outlet(
                lambda *f: events.put(("file", *f)), advance, lambda row: events.put(("row", row))
            )
            task.perform(dataset, "inline", RayOptions(), outlet)
        except BaseException as error:
            events.put(("failure", plugins.explain(error)))
        events.put(None)

    threading.Thread(target=work, daemon=True).start()
    while event := events.get():
        yield event


def perform_all(
    study: Study, work: Iterator[tuple[Task, Dataset]], outlet_of: Callable[[Cell], Outlet]
) -> None:
    threads = max(cell.settings.threads.server or 1 for cell in study.cells)
    on_cpus = all(cell.settings.device == "cpu" for cell in study.cells)
    if ray.cluster_resources().get("CPU"):
        workers, resources = fit_workers(len(study.cells), threads, 0 if on_cpus else None)
    else:  # a cluster that scales up from nothing does so for waiting tasks
        workers, resources = 1, {"num_cpus": 1.0}
    remote = ray.remote(_events).options(max_retries=0, **resources)
    running: dict[Any, tuple[RunFolder, Outlet]] = {}
    shared: tuple[Any, Any] = None, None  # the latest data set, and its reference
    try:
        while True:
            # One more than can run, so that a worker never waits for data to be made.
            while len(running) <= workers and (item := next(work, None)):
                task, dataset = item
                shared = shared if shared[0] is dataset else (dataset, ray.put(dataset))
                running[remote.remote(task, shared[1])] = (
                    study.folder(task.cell),
                    outlet_of(task.cell),
                )
            if not running:
                return
            (stream,), _ = ray.wait(list(running), fetch_local=False)
            if not _take_event(stream, *running[stream]):
                del running[stream]
    finally:
        for stream in running:
            ray.cancel(stream, force=True)


def _take_event(stream: Any, folder: RunFolder, outlet: Outlet) -> bool:
    """Returns whether there may be more."""
    try:
        kind, *details = ray.get(next(stream))
    except StopIteration:
        return False
    except ray.exceptions.RayTaskError as error:
        kind, details = "failure", [f"Its worker raised {error.cause!r}"]
    except ray.exceptions.RayError as error:
        kind, details = "failure", [f"Its worker died: {str(error).strip().splitlines()[0]}"]
    if kind == "failure":
        record_failure(folder, *details)
        outlet.advance(1, 1, f"failed: {details[0]}")
        return False
    takers: dict[str, Any] = {
        "file": outlet.write,
        "progress": outlet.advance,
        "row": outlet.on_row,
    }
    takers[kind](*details)
    return True

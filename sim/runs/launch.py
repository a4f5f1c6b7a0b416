"""Put a job on an engine."""

import functools
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flwr.clientapp import ClientApp

from flower_amc import plugins
from flower_amc.data.loading import dataset_key
from flower_amc.errors import InputError
from flower_amc.machine import core_count, memory_bytes
from flower_amc.run_state import own_run_state
from flower_amc.settings import Settings, load_settings
from flower_amc.settings.sources import read_source
from sim import client_app
from sim.catalog.methods import is_all_built_in
from sim.client_app import WorkerInputs
from sim.engines import ENGINES
from sim.engines.grid import serve
from sim.engines.host import Simulation
from sim.engines.inline import Inline, SideBySide
from sim.engines.ray_session import RayOptions, ray_session, require_ray
from sim.engines.stock import run_on_flower
from sim.runs import formats
from sim.runs.folder import Run, RunFolder, claimed, new_folder_path, slug
from sim.runs.going_on import go_on_from, saved_state, take_up_plugins, with_same_settings
from sim.runs.job import Job, prepare
from sim.runs.listeners import Listeners, OnRow
from sim.runs.longer import for_longer, how_it_goes_on, lengthened, reopen
from sim.runs.loop import Write
from sim.runs.serving import for_job
from sim.system.process import keep_freed_memory
from sim.system.progress import Advance, Progress

_WORKER_BYTES = 500_000_000  # Python with torch loaded
_LEAST_BYTES_FOR_THREADS = 1 << 23  # a smaller step is mostly Python, which threads only slow down


def _app_with(inputs: WorkerInputs) -> ClientApp:
    inputs.install()
    keep_freed_memory()
    return client_app.app


def check_engine(engine: str, settings: Settings) -> None:
    if engine not in ENGINES:
        raise InputError(f"Unknown engine '{engine}'. Choose from {', '.join(ENGINES)}.")
    if engine == "flower" and plugins.in_this_process(settings.plugin_names):
        raise InputError(
            "Flower's workers cannot import __main__: use FILE.py:name, or another engine."
        )
    if engine != "inline":
        require_ray()


@contextmanager
def _quiet_flower() -> Iterator[None]:
    """It would log a line for each round."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(max(logging.WARNING, level))
    try:
        yield
    finally:
        logger.setLevel(level)


def _fitting_in_memory(workers: int, each_bytes: int) -> int:
    return max(1, min(workers, memory_bytes() // 2 // max(1, each_bytes)))


def _inline(job: Job, simulation: Simulation) -> Inline:
    """A plug-in may use the global generators, or keep state in its module."""
    settings, threads = job.settings, job.settings.threads.client or 1
    workers = min(settings.participants, (settings.threads.server or 1) // threads)
    workers = _fitting_in_memory(workers, 2 * job.trainer_bytes)
    can = job.method.parallel and is_all_built_in(settings) and job.blueprint.device.type == "cpu"
    can &= job.trainer_bytes >= _LEAST_BYTES_FOR_THREADS
    return SideBySide(simulation, workers, threads) if can and workers > 1 else Inline(simulation)


def launch(job: Job, engine: str, ray: RayOptions, write: Write, advance: Advance) -> None:
    settings, server = job.settings, for_job(job, write, advance)
    assert job.dataset
    inputs = WorkerInputs(
        {dataset_key(settings): job.dataset}, plugins.for_workers(settings.plugin_names)
    )
    simulation = Simulation(functools.partial(_app_with, inputs), settings.clients, {})
    threads, on_gpu = settings.threads.client or 1, job.blueprint.device.type == "cuda"
    with _quiet_flower():
        if engine == "inline":
            with _inline(job, simulation) as backend:
                serve(server, backend, simulation)
            return
        with ray_session(ray):
            if engine == "flower":
                cpus = min(threads, core_count())
                resources = {"num_cpus": cpus, "num_gpus": on_gpu / (core_count() // cpus)}
                run_on_flower(server, client_app.app, settings.clients, resources)
                return
            from sim.engines.ray_pool import RayPool  # the inline engine never imports Ray

            workers = settings.participants if job.method.parallel else 1
            if "address" not in ray.init_args:
                workers = _fitting_in_memory(workers, 2 * job.trainer_bytes + _WORKER_BYTES)
            reserved = ray.client_resources.get("num_cpus", threads)
            gpus = ray.client_resources.get("num_gpus", 0 if settings.device == "cpu" else None)
            with RayPool(simulation, workers, reserved, gpus) as pool:
                serve(server, pool, simulation)


@own_run_state()
def run_in(
    settings: Settings,
    out: str | Path | None,
    engine: str,
    ray: RayOptions,
    shown: bool,
    listeners: Listeners | None = None,
) -> Run:
    check_engine(engine, settings)
    job = prepare(settings)
    folder = RunFolder(
        Path(out).expanduser().absolute() if out else new_folder_path(settings.method)
    )
    job.on_row = (listeners or Listeners()).of(folder.path)
    with claimed(folder.path, new=True), Progress(shown) as progress:
        folder.store(job.settings)
        progress.say(f"Writing to {folder.path}")
        launch(job, engine, ray, folder.write, progress.task(slug(settings.method)))
    return folder.open()


def resume_run(
    path: Path,
    lengths: Mapping[str, Any],
    engine: str,
    ray: RayOptions,
    shown: bool,
    listeners: Listeners,
) -> Run:
    folder = RunFolder(path)
    stored = folder.settings()
    with claimed(path, new=False), Progress(shown) as progress, ExitStack() as stack:
        saved, finished = saved_state(folder), folder.has(formats.RESULT)
        settings = lengthened(folder, stored, lengths) if lengths else stored
        if finished and saved:
            with_same_settings(saved, stored)
        if finished and settings == stored:
            return folder.open()
        check_engine(engine, settings)
        take_up_plugins(folder, settings)
        job = prepare(settings, folder.origin().load_dataset(settings))
        saved = for_longer(folder, settings) if finished else saved
        go_on_from(job, saved)
        if finished:
            if engine != "inline":  # so that it stays finished if Ray does not start
                stack.enter_context(ray_session(ray))
            progress.say(how_it_goes_on([job.saved is not None]))
            reopen(folder, settings)
        job.on_row = listeners.of(path)
        launch(job, engine, ray, folder.write, progress.task(slug(settings.method)))
    return folder.open()


def run(
    source: str | Path | Settings = "quick",
    changes: Mapping[str, Any] | None = None,
    *,
    engine: str = "ray",
    out: str | Path | None = None,
    ray_address: str | None = None,
    progress: bool = True,
    on_row: OnRow | None = None,
    tensorboard: bool = False,
    **keys: Any,
) -> Run:
    """Train once, on a preset, a file or Settings with `changes` and `keys` on top."""
    settings = load_settings(source, changes, **keys)
    if read_source(source)[1]:
        Progress(progress).say(f"This is one run: the [sweep] table of {source} is for `sweep`.")
    listeners = Listeners(on_row, tensorboard)
    return run_in(settings, out, engine, RayOptions.at(ray_address), progress, listeners)

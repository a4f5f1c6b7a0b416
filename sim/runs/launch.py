"""Put a job on an engine."""

import functools
import logging

from flwr.clientapp import ClientApp

from flower_amc import plugins
from flower_amc.data import load_dataset
from flower_amc.data.loading import dataset_key
from flower_amc.errors import InputError
from flower_amc.machine import core_count, memory_bytes
from flower_amc.settings import Settings
from sim import client_app
from sim.catalog.methods import is_all_built_in
from sim.client_app import WorkerInputs
from sim.engines import ENGINES
from sim.engines.grid import serve
from sim.engines.host import Simulation
from sim.engines.inline import Inline, SideBySide
from sim.engines.ray_session import RayOptions, ray_session, require_ray
from sim.engines.stock import run_on_flower
from sim.runs.job import Job
from sim.runs.loop import Write
from sim.runs.serving import for_job
from sim.system.process import flower_logging_from, keep_freed_memory
from sim.system.progress import Advance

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


def _require_files_in_place(job: Job) -> None:
    """Flower's workers are handed nothing: they read the paths in the settings."""
    sources = plugins.sources(job.settings.plugin_names)
    others = [file for file, source in sources.items() if not plugins.is_in_place(file, source)]
    frames = job.fingerprints["the data"]
    if frames and load_dataset(job.settings).fingerprint() != frames:
        others += job.settings.data.files
    if others:
        raise InputError(f"The flower engine would read another {others[0]}: use another engine.")


def launch(job: Job, engine: str, ray: RayOptions, write: Write, advance: Advance) -> None:
    settings, server = job.settings, for_job(job, write, advance)
    assert job.dataset
    if engine == "flower":
        _require_files_in_place(job)
    inputs = WorkerInputs(
        {dataset_key(settings): job.dataset}, plugins.for_workers(settings.plugin_names)
    )
    simulation = Simulation(functools.partial(_app_with, inputs), settings.clients, {})
    threads, on_gpu = settings.threads.client or 1, job.blueprint.device.type == "cuda"
    with flower_logging_from(logging.WARNING):  # it would log a line for each round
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

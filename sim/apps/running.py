"""Run an app to its end."""

import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flower_amc import plugins
from flower_amc.channel.unaware import UnawareGrid, seed_globals
from flower_amc.errors import RunError
from flower_amc.settings import Settings
from sim.apps.link import client_on_link, in_one_call, report_link
from sim.apps.loading import load_app
from sim.engines.grid import Backend, EventGrid, server_context
from sim.engines.host import Simulation
from sim.engines.inline import Inline
from sim.engines.private_names import old_server_calling_through
from sim.engines.ray_session import RayOptions, ray_session, require_ray
from sim.system.files import claimed


@dataclass(frozen=True)
class AppRun:
    folder: Path
    nodes: int
    changes: dict[str, Any]  # to its run config
    engine: str
    ray: RayOptions
    run_id: int
    link: Settings | None
    out: Path | None


@contextmanager
def _backend(run: AppRun, simulation: Simulation, own_path: list[str]) -> Iterator[Backend]:
    if run.engine == "inline":
        yield Inline(simulation)
        return
    with_app, sys.path[:] = list(sys.path), own_path  # workers must find our modules first
    with ray_session(run.ray, jemalloc=False):  # an app may use a library that clashes with it
        from sim.engines.ray_pool import RayPool

        sys.path[:] = with_app
        asked = run.ray.client_resources
        resources = asked.get("num_cpus", 1.0), asked.get("num_gpus", 0.0)
        with RayPool(simulation, run.nodes, *resources, as_flower=True) as pool:
            yield pool


def run_app(run: AppRun) -> None:
    if run.engine != "inline":
        require_ray()
    folder, own_path, link = run.folder.resolve(), list(sys.path), run.link
    with ExitStack() as stack:
        if link:  # before the app is imported, which may draw weights, or take those functions
            seed_globals(link.seed, "server")
            stack.enter_context(old_server_calling_through(in_one_call))
        app = load_app(folder, run.changes, for_cluster="address" in run.ray.init_args)
        load: Any = app.load_client
        if link:
            load = functools.partial(
                client_on_link, load, link, plugins.for_workers(link.plugin_names)
            )
        if run.out:
            stack.enter_context(claimed(run.out, new=True))
        simulation = Simulation(load, run.nodes, app.config, run.run_id)
        engine = EventGrid(stack.enter_context(_backend(run, simulation, own_path)), simulation)
        clients = {node: client for client, node in enumerate(engine.get_node_ids())}
        grid = UnawareGrid(engine, link, clients) if link else engine
        try:
            if link:
                seed_globals(link.seed, "rounds")
            app.server(grid, server_context(simulation))
        except Exception as error:
            raise RunError(f"The ServerApp failed: {plugins.explain(error, folder)}") from error
        if engine.client_failures:  # Flower's strategies carry on without such a client
            raise RunError(
                f"{engine.client_failures} messages failed on clients. The first:\n"
                + engine.first_failure
            )
        if isinstance(grid, UnawareGrid):
            report_link(grid, app.config, run.out)

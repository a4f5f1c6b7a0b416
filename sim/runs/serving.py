"""The one loop, as a Flower ServerApp."""

from collections.abc import Callable

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from sim.engines.grid import EventGrid
from sim.runs.job import Job
from sim.runs.loop import Write, train
from sim.runs.roll_call import Roll, call_roll
from sim.system.progress import Advance


def server_app(main: Callable[[Grid, Context], None]) -> ServerApp:
    app = ServerApp()
    app.main()(main)
    return app


def for_job(job: Job, write: Write, advance: Advance) -> ServerApp:
    def main(grid: Grid, context: Context) -> None:
        is_ours = isinstance(grid, EventGrid)  # whose nodes are new, and in order
        roll = Roll(list(grid.get_node_ids()), []) if is_ours else call_roll(grid, job.settings)
        train(job, grid, roll, write, advance)

    return server_app(main)

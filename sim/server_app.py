"""The one ServerApp. Our commands give it a prepared job; `flwr run` gives it a run config."""

from collections.abc import Callable
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flower_amc.settings.sources import read_run_config
from sim.engines.grid import EventGrid
from sim.progress import Advance, Progress
from sim.reports.terminal import print_run
from sim.roll_call import Roll, call_roll, settings_on
from sim.runs.folder import RunFolder, claimed, new_folder_path
from sim.runs.job import Job, prepare
from sim.runs.loop import Write, train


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


def _from_run_config(grid: Grid, context: Context) -> None:
    # The daemon's working directory is that of its first call, so inputs are relative to the app.
    given = {key: value for key, value in context.run_config.items() if value not in ("", 0)}
    layers, out = read_run_config(given, Path(__file__).parent.parent)
    settings, roll = settings_on(grid, layers)
    job = prepare(settings, holdings=roll.holdings)
    folder = RunFolder(Path(out).absolute() if out else new_folder_path(job.settings.method))
    with claimed(folder.path, new=True), Progress() as progress:
        folder.store(job.settings)
        train(job, grid, roll, folder.write, progress.task(job.settings.method))
    print_run(folder.open())


app = server_app(_from_run_config)

"""The ServerApp as `flwr run` starts it, with a run config in place of a prepared job."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid

from flower_amc.settings.sources import read_run_config
from sim.reports.terminal import print_run
from sim.runs.folder import RunFolder, new_folder_path
from sim.runs.job import prepare
from sim.runs.loop import train
from sim.runs.roll_call import settings_on
from sim.runs.serving import server_app
from sim.system.files import claimed
from sim.system.progress import Progress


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

"""One cell's work, in this process or on a Ray worker."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from flower_amc import plugins
from flower_amc.data import Dataset
from flower_amc.data.loading import LatestDataset, dataset_key
from flower_amc.errors import InputError
from flower_amc.run_state import own_run_state
from sim.engines.ray_session import RayOptions
from sim.runs import formats
from sim.runs.folder import RunFolder
from sim.runs.going_on import go_on_from, saved_state
from sim.runs.job import prepare
from sim.runs.launch import launch
from sim.runs.listeners import OnRow
from sim.runs.loop import Write
from sim.studies.cells import Cell
from sim.studies.folder import FAILURE, Study
from sim.studies.going_on import plugin_digests
from sim.system.progress import Advance


class Outlet(NamedTuple):
    """Where a cell's files, progress and history rows go."""

    write: Write
    advance: Advance
    on_row: OnRow


@dataclass(frozen=True)
class Task:
    cell: Cell
    sources: dict[str, Any]
    saved: dict[str, Any] | None

    @own_run_state()
    def perform(self, dataset: Dataset, engine: str, ray: RayOptions, outlet: Outlet) -> None:
        plugins.hand_over(self.sources)
        job = prepare(self.cell.settings, dataset)
        go_on_from(job, self.saved)
        if job.settings != self.cell.settings:  # a mended plug-in has gained a key
            outlet.write(formats.SETTINGS, formats.settings_bytes(job.settings))
        job.on_row = outlet.on_row
        launch(job, engine, ray, outlet.write, outlet.advance)


def unfinished(study: Study) -> list[Cell]:
    """The cells left to do, with those that share a data set next to each other."""
    groups: dict[str, list[Cell]] = {}
    for cell in study.cells:
        if not study.folder(cell).has(formats.RESULT):
            groups.setdefault(dataset_key(cell.settings), []).append(cell)
    return [cell for group in groups.values() for cell in group]


def record_failure(folder: RunFolder, reason: str) -> None:
    folder.write(FAILURE, reason.encode(errors="replace"))


def tasks(
    study: Study, cells: list[Cell], latest: LatestDataset, going_on: bool
) -> Iterator[tuple[Task, Dataset]]:
    """Each cell with its data."""
    for cell in cells:
        folder = study.folder(cell)
        folder.path.mkdir(exist_ok=True)
        (folder.path / FAILURE).unlink(missing_ok=True)
        try:
            if going_on:
                plugin_digests(study, cell)
            folder.store(cell.settings)
            dataset = latest.of(cell.settings, folder.origin().load_dataset)
            task = Task(cell, plugins.for_workers(cell.settings.plugin_names), saved_state(folder))
        except InputError as error:
            record_failure(folder, str(error))
            continue
        yield task, dataset

"""Perform a study's unfinished cells, in this process or on Ray."""

import contextlib
from collections.abc import Callable

from flower_amc.data.loading import LatestDataset
from flower_amc.errors import InputError, RunError
from sim.engines.ray_session import RayOptions, ray_session
from sim.runs.listeners import Listeners
from sim.studies import tuning
from sim.studies.cells import Cell
from sim.studies.folder import Study, open_study
from sim.studies.going_on import prepare_to_go_on
from sim.studies.tasks import Outlet, record_failure, tasks, unfinished
from sim.system.progress import Advance, Progress


def finish(
    study: Study,
    latest: LatestDataset,
    engine: str,
    ray: RayOptions,
    shows_progress: bool,
    listeners: Listeners,
    going_on: bool,
) -> Study:
    def perform(study: Study, cells: list[Cell], going_on: bool) -> None:
        progress_of = _progress_of_cells(progress, study.kind, cells)
        work = tasks(study, cells, latest, going_on)

        def outlet(cell: Cell) -> Outlet:
            folder, labels = study.folder(cell), {"cell": cell.name, **cell.labels, **cell.tuned}
            return Outlet(folder.write, progress_of(cell), listeners.of(folder.path, labels))

        if engine == "ray":
            stack.enter_context(ray_session(ray))
        if engine == "ray" and study.kind != "compare":
            from sim.studies.parallel import perform_all  # the inline engine never imports Ray

            perform_all(study, work, outlet)
        else:
            for task, dataset in work:
                try:
                    task.perform(dataset, engine, ray, outlet(task.cell))
                except (InputError, RunError) as error:
                    record_failure(study.folder(task.cell), str(error))

    with Progress(shows_progress) as progress, contextlib.ExitStack() as stack:
        progress.say(f"Writing to {study.path}")
        if cells := [each for each in unfinished(study) if each.is_trial or study.kind != "tune"]:
            perform(study, cells, going_on)
        if study.kind == "tune":
            study = open_study(study.path)
            study.write_results()  # so that they are there if every trial has failed
            study = tuning.with_the_best(study)
            prepare_to_go_on(study)
            study.store(is_new=False)
            if cells := [each for each in unfinished(study) if not each.is_trial]:
                perform(study, cells, going_on=True)
    study = open_study(study.path)
    study.write_results()
    return study


def _progress_of_cells(
    progress: Progress, kind: str, cells: list[Cell]
) -> Callable[[Cell], Advance]:
    """A bar for each method of a comparison; one for all the cells of a sweep."""
    if kind == "compare":
        return lambda cell: progress.task(cell.labels["method"])
    overall, shares = progress.task(kind), dict.fromkeys((cell.name for cell in cells), 0.0)

    def progress_of(cell: Cell) -> Advance:
        def advance(done: float, total: float, note: str) -> None:
            shares[cell.name] = done / total
            finished = sum(share == 1 for share in shares.values())
            overall(sum(shares.values()), len(cells), f"{finished} of {len(cells)} cells")

        return advance

    return progress_of

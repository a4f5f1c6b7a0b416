"""Start, and go on with, comparisons and sweeps."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flower_amc.data import Dataset, load_dataset
from flower_amc.data.loading import dataset_key
from flower_amc.errors import InputError, RunError
from flower_amc.machine import core_count
from flower_amc.settings import Settings
from flower_amc.settings.sources import anchor_paths, flatten, locate, merge, read_source
from sim.client_app import forget_earlier_runs
from sim.engines.ray_session import RayOptions, ray_session
from sim.progress import Advance, Progress
from sim.runs.folder import Run, claimed, new_folder_path
from sim.runs.job import prepare
from sim.runs.launch import check_engine, resume_run
from sim.studies.cells import Cell, SweepTable, make_cells, plan
from sim.studies.folder import Study, is_study, open_study
from sim.studies.going_on import prepare_to_go_on
from sim.studies.tasks import record_failure, tasks, unfinished

PAPER_METHODS = ("split", "fedavg", "central")

Source = str | Path | Settings


def compare(
    source: Source = "quick",
    changes: Mapping[str, Any] | None = None,
    *,
    methods: Sequence[str | type] = PAPER_METHODS,
    engine: str = "ray",
    out: str | Path | None = None,
    ray_address: str | None = None,
    progress: bool = True,
    **keys: Any,
) -> Study:
    """Train each method in turn, on the same data, initial weights, link and number of steps."""
    table = SweepTable(over={"method": list(methods)})
    cells = make_cells(
        plan(read_source(source)[0], table, flatten({**(changes or {}), **keys})), None
    )
    return start("compare", cells, out, engine, ray_address, progress)


def sweep(
    source: Source = "quick",
    changes: Mapping[str, Any] | None = None,
    *,
    over: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | None = None,
    engine: str = "ray",
    out: str | Path | None = None,
    ray_address: str | None = None,
    progress: bool = True,
    **keys: Any,
) -> Study:
    """Train every combination of `over` and of the file's [sweep] table, for each seed."""
    changes = flatten({**(changes or {}), **keys})
    base, given = read_source(source)
    if not isinstance(given, dict):
        raise InputError("`sweep` must be a table.")
    table = SweepTable.checked(given | ({} if seeds is None else {"seeds": seeds}), "sweep.")
    folder = Path.cwd() if isinstance(source, Settings) else locate(source).parent
    # The command line wins over the file, over its axes and cases too.
    fixed = {*changes, *merge(changes)}
    axes = {k: v for k, v in anchor_paths(flatten(table.over), folder).items() if k not in fixed}
    cases = {name: anchor_paths(flatten(case), folder) for name, case in table.cases.items()}
    table = SweepTable(seeds=table.seeds, over=axes | flatten(over or {}), cases=cases)
    planned = plan(base, table, changes)
    cells = make_cells(planned, cores_per_cell(len(planned), engine))
    return start("sweep", cells, out, engine, ray_address, progress)


def cores_per_cell(cells: int, engine: str) -> int:
    return max(1, core_count() // cells) if engine == "ray" else core_count()


def start(
    kind: str,
    cells: list[Cell],
    out: str | Path | None,
    engine: str,
    ray_address: str | None,
    shown: bool,
) -> Study:
    # A comparison checks all its cells first. A sweep needs one that can run; others may fail.
    loaded: dict[str, Dataset] = {}
    faults: dict[str, str] = {}  # as text: an exception would keep its cell's data alive
    for cell in cells:
        check_engine(engine, cell.settings)
    for cell in cells:
        key, alike = dataset_key(cell.settings), cell.settings.model_dump_json(exclude={"seed"})
        if alike in faults:
            continue
        try:
            loaded = loaded if key in loaded else {key: load_dataset(cell.settings)}
            prepare(cell.settings, loaded[key])
        except InputError as error:
            faults[alike] = str(error)
        else:
            if kind != "compare":
                break
    else:
        if faults:
            raise InputError(next(iter(faults.values())))
    study = Study(Path(out).expanduser().absolute() if out else new_folder_path(kind), kind, cells)
    with claimed(study.path, new=True):
        study.store()
        return _finish(study, loaded, engine, RayOptions.at(ray_address), shown)


def resume(
    path: str | Path, *, engine: str = "ray", ray_address: str | None = None, progress: bool = True
) -> Run | Study:
    """Go on with a stopped run, comparison or sweep. It ends as if it had never stopped."""
    path, ray = Path(path).expanduser().absolute(), RayOptions.at(ray_address)
    if is_study(path.parent):
        raise InputError(f"That is a cell of a study: resume {path.parent}.")
    if not is_study(path):
        return resume_run(path, engine, ray, progress)
    forget_earlier_runs()
    study = open_study(path)
    with claimed(path, new=False):
        prepare_to_go_on(study)
        return _finish(study, None, engine, ray, progress)


def _finish(
    study: Study, loaded: dict[str, Dataset] | None, engine: str, ray: RayOptions, shown: bool
) -> Study:
    cells, going_on, loaded = unfinished(study), loaded is None, loaded or {}
    uses_ray = engine == "ray" and cells
    with Progress(shown) as progress, ray_session(ray) if uses_ray else contextlib.nullcontext():
        progress.say(f"Writing to {study.path}")
        progress_of = _progress_of_cells(progress, study.kind, cells)
        if uses_ray and study.kind != "compare":
            from sim.studies.parallel import perform_all  # the inline engine never imports Ray

            perform_all(study, tasks(study, loaded, going_on), progress_of)
        else:
            for task, dataset in tasks(study, loaded, going_on):
                folder = study.folder(task.cell)
                try:
                    task.perform(dataset, engine, ray, folder.write, progress_of(task.cell))
                except (InputError, RunError) as error:
                    record_failure(folder, str(error))
    finished = open_study(study.path)
    finished.write_results()
    return finished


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

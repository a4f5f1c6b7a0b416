"""Start, and go on with, comparisons and sweeps."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flower_amc.data.loading import LatestDataset
from flower_amc.errors import InputError
from flower_amc.machine import core_count
from flower_amc.run_state import own_run_state
from flower_amc.settings import Settings
from flower_amc.settings.sources import anchor_paths, flatten, locate, merge, read_source
from sim.engines.ray_session import RayOptions, ray_session
from sim.runs.folder import Run, new_folder_path
from sim.runs.job import prepare
from sim.runs.launch import check_engine
from sim.runs.listeners import Listeners, OnRow
from sim.runs.longer import require_a_length
from sim.runs.run import resume_run
from sim.studies import tuning
from sim.studies.cells import Cell, Plan, SweepTable, combinations, make_cells
from sim.studies.extending import made_longer, widened
from sim.studies.folder import Study, is_study, open_study
from sim.studies.going_on import prepare_to_go_on
from sim.studies.performing import finish
from sim.studies.tasks import unfinished
from sim.system.files import claimed
from sim.system.progress import Progress

PAPER_METHODS = ("split", "fedavg", "central")

Source = str | Path | Settings


@own_run_state()
def compare(
    source: Source = "quick",
    changes: Mapping[str, Any] | None = None,
    *,
    methods: Sequence[str | type] = PAPER_METHODS,
    engine: str = "ray",
    out: str | Path | None = None,
    ray_address: str | None = None,
    progress: bool = True,
    on_row: OnRow | None = None,
    tensorboard: bool = False,
    **keys: Any,
) -> Study:
    """Train each method in turn, on the same data, initial weights, link and number of steps."""
    table = SweepTable(over=flatten({"method": list(methods)}))
    plan = Plan(base=read_source(source)[0], table=table, changes=_anchored(changes, keys))
    cells = make_cells(plan.planned(), None)
    listeners = Listeners(on_row, tensorboard)
    return start("compare", cells, out, engine, ray_address, progress, plan, listeners)


def _anchored(*layers: Mapping[str, Any] | None) -> dict[str, Any]:
    keys = {key: value for layer in layers for key, value in (layer or {}).items()}
    return anchor_paths(flatten(keys), Path.cwd())


def _plan_of(source: Source, changes: dict[str, Any], over: Any, seeds: int | None) -> Plan:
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
    return Plan(base=base, table=table, changes=changes)


@own_run_state()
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
    on_row: OnRow | None = None,
    tensorboard: bool = False,
    **keys: Any,
) -> Study:
    """Train every combination of `over` and of the file's [sweep] table, for each seed."""
    plan = _plan_of(source, _anchored(changes, keys), over, seeds)
    planned = plan.planned()
    cells = make_cells(planned, cores := cores_per_cell(len(planned), engine))
    plan, listeners = plan.model_copy(update={"cores": cores}), Listeners(on_row, tensorboard)
    return start("sweep", cells, out, engine, ray_address, progress, plan, listeners)


@own_run_state()
def tune(
    source: Source = "quick",
    changes: Mapping[str, Any] | None = None,
    *,
    over: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | None = None,
    trial_seeds: int = 1,
    engine: str = "ray",
    out: str | Path | None = None,
    ray_address: str | None = None,
    progress: bool = True,
    on_row: OnRow | None = None,
    tensorboard: bool = False,
    **keys: Any,
) -> Study:
    """Find each method's best of `over` on validation frames, then score those on fresh seeds."""
    given = read_source(source)[1]
    if seeds is None and isinstance(given, dict) and "seeds" not in given:
        seeds = tuning.FRESH_SEEDS
    plan = _plan_of(source, _anchored(changes, keys), over, seeds)
    typed = set(flatten(over or {})) - {"method"}
    if typed and (axes := set(plan.table.over) - typed - {"method"}):
        raise InputError(
            f"The file's [sweep] varies {min(axes)}, which would be tuned too. Make its values "
            "cases, fix it with --set, or name it in --over."
        )
    cores = cores_per_cell(len(combinations(plan.table.over)), engine)
    plan = plan.model_copy(update={"cores": cores, "trial_seeds": trial_seeds})
    listeners = Listeners(on_row, tensorboard)
    return start("tune", tuning.trials(plan), out, engine, ray_address, progress, plan, listeners)


def cores_per_cell(cells: int, engine: str) -> int:
    return max(1, core_count() // cells) if engine == "ray" else core_count()


def start(
    kind: str,
    cells: list[Cell],
    out: str | Path | None,
    engine: str,
    ray_address: str | None,
    shows_progress: bool,
    plan: Plan | None = None,
    listeners: Listeners | None = None,
) -> Study:
    # A comparison checks all its cells first. A sweep needs one that can run; others may fail.
    latest = LatestDataset()
    faults: dict[str, str] = {}  # as text: an exception would keep its cell's data alive
    for cell in cells:
        check_engine(engine, cell.settings)
    for cell in cells:
        alike = cell.settings.model_dump_json(exclude={"seed"})
        if alike in faults:
            continue
        try:
            prepare(cell.settings, latest.of(cell.settings))
        except InputError as error:
            faults[alike] = str(error)
        else:
            if kind != "compare":
                break
    else:
        if faults:
            raise InputError(next(iter(faults.values())))
    path = Path(out).expanduser().absolute() if out else new_folder_path(kind)
    study = Study(path, kind, cells, plan and plan.anchored())
    with claimed(study.path, new=True):
        study.store()
        ray = RayOptions.at(ray_address)
        return finish(
            study, latest, engine, ray, shows_progress, listeners or Listeners(), going_on=False
        )


@own_run_state()
def resume(
    path: str | Path,
    changes: Mapping[str, Any] | None = None,
    *,
    seeds: int | None = None,
    over: Mapping[str, Sequence[Any]] | None = None,
    engine: str = "ray",
    ray_address: str | None = None,
    progress: bool = True,
    on_row: OnRow | None = None,
    tensorboard: bool = False,
    **keys: Any,
) -> Run | Study:
    """Go on with stopped work, or add seeds, values or steps, as if it had never stopped."""
    path, ray = Path(path).expanduser().absolute(), RayOptions.at(ray_address)
    lengths, listeners = _anchored(changes, keys), Listeners(on_row, tensorboard)
    require_a_length(lengths)
    if is_study(path.parent):
        raise InputError(f"That is a cell of a study: resume {path.parent}.")
    if not is_study(path):
        if seeds or over:
            raise InputError(f"{path} is a single run. Seeds and values are added to a sweep.")
        return resume_run(path, lengths, engine, ray, progress, listeners)
    with claimed(path, new=False), contextlib.ExitStack() as stack:
        study = open_study(path)
        if lengths and (seeds or over):
            raise InputError("Make it longer first, and add seeds or values in a second command.")
        if seeds or over:
            study = widened(study, seeds, flatten(over or {}))
        prepare_to_go_on(study)
        for cell in study.cells if lengths else unfinished(study):
            check_engine(engine, cell.settings)
        if lengths:
            if engine != "inline":  # so that finished work stays so if Ray does not start
                stack.enter_context(ray_session(ray))
            study = made_longer(study, lengths, Progress(progress).say)
        if seeds or over or lengths:
            study.store(is_new=False)
        return finish(study, LatestDataset(), engine, ray, progress, listeners, going_on=True)

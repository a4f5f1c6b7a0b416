"""Start, and go on with, a single run."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from flower_amc.run_state import own_run_state
from flower_amc.settings import Settings, load_settings
from flower_amc.settings.sources import read_source
from sim.engines.ray_session import RayOptions, ray_session
from sim.runs import formats
from sim.runs.folder import Run, RunFolder, new_folder_path
from sim.runs.going_on import go_on_from, saved_state, take_up_plugins, with_same_settings
from sim.runs.job import prepare
from sim.runs.launch import check_engine, launch
from sim.runs.listeners import Listeners, OnRow
from sim.runs.longer import for_longer, how_it_goes_on, lengthened, reopen
from sim.system.files import claimed, slug
from sim.system.progress import Progress


@own_run_state()
def run_in(
    settings: Settings,
    out: str | Path | None,
    engine: str,
    ray: RayOptions,
    shows_progress: bool,
    listeners: Listeners | None = None,
) -> Run:
    check_engine(engine, settings)
    job = prepare(settings)
    folder = RunFolder(
        Path(out).expanduser().absolute() if out else new_folder_path(settings.method)
    )
    job.on_row = (listeners or Listeners()).of(folder.path)
    with claimed(folder.path, new=True), Progress(shows_progress) as progress:
        folder.store(job.settings)
        progress.say(f"Writing to {folder.path}")
        launch(job, engine, ray, folder.write, progress.task(slug(settings.method)))
    return folder.open()


def resume_run(
    path: Path,
    lengths: Mapping[str, Any],
    engine: str,
    ray: RayOptions,
    shows_progress: bool,
    listeners: Listeners,
) -> Run:
    folder = RunFolder(path)
    stored = folder.settings()
    with claimed(path, new=False), Progress(shows_progress) as progress, ExitStack() as stack:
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

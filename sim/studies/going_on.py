"""Before a study goes on: what must not have changed, and what is done again."""

from pathlib import Path
from typing import Any

from flower_amc import plugins
from flower_amc.errors import InputError
from flower_amc.settings.sources import NAMED_SOURCES
from sim.runs import formats
from sim.runs.origin import Origin
from sim.studies.cells import Cell
from sim.studies.folder import FAILURE, Study
from sim.trust import require_trust


def plugin_digests(study: Study, cell: Cell) -> dict[str, str]:
    """Of a cell's plug-in files as they are now, which are handed over."""
    folder, names = study.folder(cell), cell.settings.plugin_names
    Origin(folder.path).hand_over_plugins(names, folder.fingerprints(), as_run=False)
    return plugins.digests(filter(plugins.file_of, names))


def _but_for_the_seed(cell: Cell) -> str:
    return repr({key: value for key, value in cell.labels.items() if key != "seed"})


def _changed(now: dict[str, str], before: dict[str, Any]) -> list[str]:
    return [file for file, digest in now.items() if before.get(file, digest) != digest]


def _require_same_data(study: Study, waiting: list[Cell]) -> None:
    finished = {c.settings.data.source: c for c in study.cells if c.name in study.runs}
    for source in {cell.settings.data.source for cell in waiting} & set(finished):
        folder = study.folder(finished[source])
        if source not in NAMED_SOURCES and (before := folder.fingerprints().get("the data")):
            now = Origin(folder.path).load_dataset(finished[source].settings).fingerprint()
            if now != before:
                raise InputError(f"This study cannot be resumed: {source} has changed.")


def prepare_to_go_on(study: Study) -> None:
    """Seeds that are averaged must share their data and their plug-ins."""
    waiting = [cell for cell in study.cells if cell.name not in study.runs]
    finished = {_but_for_the_seed(c): c for c in study.cells if c.name in study.runs}
    stale: list[Path] = []
    for cell in waiting:
        folder, now = study.folder(cell), plugin_digests(study, cell)
        sibling = finished.get(_but_for_the_seed(cell))
        if sibling and (files := _changed(now, study.folder(sibling).fingerprints())):
            raise InputError(
                f"This study cannot be resumed: {files[0]} has changed, and {cell.name} would be "
                f"averaged with {sibling.name}. Delete the finished seeds to have them redone."
            )
        require_trust(cell.settings.plugin_names, study.path)
        mended = folder.has(FAILURE) and _changed(now, folder.fingerprints())
        if mended or cell.name in study.damaged:
            stale += [folder.path / formats.CHECKPOINT, folder.path / formats.RESULT]
    _require_same_data(study, waiting)
    for path in stale:
        path.unlink(missing_ok=True)

"""Before a study goes on: what must not have changed, and what is done again."""

import contextlib
from pathlib import Path
from typing import Any

from flower_amc import plugins
from flower_amc.errors import InputError
from flower_amc.settings.sources import NAMED_SOURCES
from sim.runs import formats
from sim.runs.folder import SettingsEdited
from sim.runs.trust import require_trust
from sim.studies.cells import Cell
from sim.studies.folder import FAILURE, Study


def plugin_digests(study: Study, cell: Cell) -> dict[str, str]:
    """Of a cell's plug-in files as they are now, which are handed over."""
    folder, names = study.folder(cell), cell.settings.plugin_names
    folder.origin().hand_over_plugins(names, as_run=False)
    return plugins.digests(filter(plugins.file_of, names))


def but_for_the_seed(cell: Cell) -> str:
    return repr((cell.conditions, cell.tuned))


def _changed(now: dict[str, str], before: dict[str, Any]) -> list[str]:
    return [file for file, digest in now.items() if before.get(file, digest) != digest]


def _module_digests(cell: Cell) -> dict[str, str]:
    """Of its `module:name` plug-ins, which this imports: they must be trusted."""
    names = [name for name in cell.settings.plugin_names if not plugins.file_of(name)]
    for name in filter(plugins.is_reference, names):
        with contextlib.suppress(InputError):  # the cell fails on its own
            plugins.load(name)
    return plugins.digests(names)


def _require_alike(study: Study, cell: Cell, sibling: Cell | None, now: dict[str, str]) -> None:
    if sibling and (files := _changed(now, study.folder(sibling).fingerprints())):
        raise InputError(
            f"This study cannot be resumed: {files[0]} has changed, and {cell.name} would be "
            f"averaged with {sibling.name}. Delete the finished seeds to have them redone."
        )


def require_same_data(study: Study, waiting: list[Cell]) -> None:
    finished = {c.settings.data.source: c for c in study.cells if c.name in study.runs}
    for source in {cell.settings.data.source for cell in waiting} & set(finished):
        folder = study.folder(finished[source])
        if source not in NAMED_SOURCES and (before := folder.fingerprints().get("the data")):
            now = folder.origin().load_dataset(finished[source].settings).fingerprint()
            if now != before:
                raise InputError(f"This study cannot be resumed: {source} has changed.")


def prepare_to_go_on(study: Study) -> None:
    """Seeds that are averaged must share their data and their plug-ins."""
    waiting = [cell for cell in study.cells if cell.name not in study.runs]
    finished = {but_for_the_seed(c): c for c in study.cells if c.name in study.runs}
    stale: list[Path] = []
    for cell in waiting:
        folder, damage = study.folder(cell), study.damaged.get(cell.name)
        if isinstance(damage, SettingsEdited):
            raise damage
        try:
            now = plugin_digests(study, cell)
        except InputError:
            continue  # it fails on its own, when its turn comes
        sibling = finished.get(but_for_the_seed(cell))
        _require_alike(study, cell, sibling, now)
        require_trust(cell.settings.plugin_names, study.path)
        _require_alike(study, cell, sibling, _module_digests(cell))
        before = folder.fingerprints()
        mended = folder.has(FAILURE) and _changed(now, before)
        if damage or mended or not before:
            stale += [folder.path / formats.CHECKPOINT, folder.path / formats.RESULT]
    require_same_data(study, waiting)
    for path in filter(Path.exists, stale):
        path.replace(path.with_name(f"{path.name}.replaced"))

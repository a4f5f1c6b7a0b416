"""A study on disk: study.json, a run folder a cell, and results.csv."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from flower_amc import plugins
from flower_amc.data.formats.raw_iq import visible_files
from flower_amc.errors import InputError
from flower_amc.settings import HOPS
from flower_amc.settings.sources import NAMED_SOURCES
from sim.runs import format_1, formats
from sim.runs.folder import Run, RunFolder, link_total, read_json, write_atomically
from sim.studies.cells import Cell

STUDY = "study.json"
RESULTS = "results.csv"
FAILURE = "failure.txt"

_FIGURES: tuple[str, ...] = (
    "accuracy",
    "accuracy_over_link",
    "ceiling",
    "diverged",
    "rounds",
    "steps",
)
_FIGURES += ("rounds_unchanged",)
_OF_A_HOP = ("values", "bits", "median_snr_db", "snr_db")
_TOTALS = {"values": "values", "bits": "bits", "seconds": "airtime_s", "joules": "energy_j"}


@dataclass(frozen=True)
class Study:
    path: Path
    kind: str  # compare, sweep or reproduce
    cells: list[Cell]

    def store(self) -> None:
        cells = [
            {"name": cell.name, "labels": cell.labels, "settings": cell.settings.as_dict()}
            for cell in self.cells
        ]
        content = {"format": formats.FORMAT, "kind": self.kind, "cells": cells}
        write_atomically(self.path / STUDY, formats.json_bytes(content | {"files": self._files()}))

    def _files(self) -> dict[str, Any]:
        """Each plug-in file's hash, and each data source's size in bytes."""
        names = {name for cell in self.cells for name in cell.settings.plugin_names}
        found: dict[str, Any] = plugins.digests(filter(plugins.file_of, names))
        for source in {cell.settings.data.source for cell in self.cells} - set(NAMED_SOURCES):
            files = visible_files(Path(source)) if Path(source).is_dir() else [Path(source)]
            found[source] = sum(file.stat().st_size for file in files if file.exists())
        return found

    def require_unchanged_files(self) -> None:
        """Cells yet to start would otherwise be averaged with those of an earlier version."""
        if 0 < len(self.runs) < len(self.cells):
            stored = read_json(self.path / STUDY)["files"]
            for file, now in self._files().items():
                if stored.get(file) not in (now, 0):  # a missing data file may be supplied
                    raise InputError(f"This study cannot be resumed: {file} has changed.")

    def folder(self, cell: Cell) -> RunFolder:
        return RunFolder(self.path / cell.name)

    @cached_property
    def runs(self) -> dict[str, Run]:
        """The finished cells, by name."""
        folders = {cell.name: self.folder(cell) for cell in self.cells}
        return {name: f.open() for name, f in folders.items() if f.has(formats.RESULT)}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of results.csv: one a cell."""
        return [self._row(cell) for cell in self.cells]

    @property
    def failures(self) -> dict[str, str]:
        return {row["cell"]: row["error"] for row in self.rows if row["status"] == "failed"}

    def _row(self, cell: Cell) -> dict[str, Any]:
        row, folder = {"cell": cell.name, **cell.labels}, self.folder(cell)
        if cell.name not in self.runs:
            if folder.has(FAILURE):
                error = (folder.path / FAILURE).read_text(encoding="utf-8")
                return row | {"status": "failed", "error": error}
            return row | {"status": "unfinished"}
        result = self.runs[cell.name].result
        link, delivery = result["link"], result["delivery"] or {}
        return {
            **row,
            "status": "diverged" if result["diverged"] else "done",
            # A varied `steps` or `rounds` keeps its column; what was really done gets another.
            **{f"{key}_done" if key in row else key: result[key] for key in _FIGURES},
            "seconds_per_round": result["seconds_per_round"],
            **{f"{hop}_{key}": link[hop][key] for hop in HOPS for key in _OF_A_HOP},
            **{column: link_total(result, key) for key, column in _TOTALS.items()},
            **{f"delivery_{_TOTALS[key]}": delivery.get(key) for key in ("bits", "seconds")},
        }

    def write_results(self) -> None:
        write_atomically(self.path / RESULTS, formats.csv_bytes(self.rows))


def is_study(path: Path) -> bool:
    return (path / STUDY).is_file()


def open_study(path: str | Path) -> Study:
    """Read a study's folder. A single run's folder is read as a study of one cell."""
    path = Path(path).expanduser().absolute()
    if not is_study(path):
        settings = RunFolder(path).open().settings
        labels = {"method": settings.method.rpartition(":")[2], "seed": settings.seed}
        return Study(path, "run", [Cell(".", labels, settings)])
    content = read_json(path / STUDY)
    try:
        cells = [
            Cell(c["name"], c["labels"], format_1.settings(c["settings"])) for c in content["cells"]
        ]
        if any(Path(cell.name).name != cell.name or cell.name == ".." for cell in cells):
            raise ValueError("a cell's name is a path")
        return Study(path, content["kind"], cells)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path / STUDY} is damaged: {error}") from error

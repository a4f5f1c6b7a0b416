"""A study on disk: study.json, a run folder a cell, and results.csv."""

import importlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from flower_amc.errors import InputError
from flower_amc.settings import HOPS
from sim.runs import format_1, formats
from sim.runs.folder import Run, RunFolder, link_total, read_json
from sim.runs.origin import origin_files
from sim.runs.trust import trust, trust_own
from sim.studies.cells import Cell, Plan
from sim.system.files import write_atomically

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
_FIGURES += ("rounds_unchanged", "validation_accuracy", "clock_s", "energy_j", "late_replies")
_FIGURES += ("accuracy_mean_client", "accuracy_worst_client", "accuracy_spread", "clients_unscored")
_FIGURES += ("clock_s_to_target", "bits_to_target", "energy_j_to_target", "steps_to_target")
_OF_A_HOP = ("values", "bits", "median_snr_db", "snr_db")
_TOTALS = {"values": "values", "bits": "bits", "seconds": "airtime_s"}


@dataclass(frozen=True)
class Study:
    path: Path
    kind: str  # compare, sweep, tune or reproduce
    cells: list[Cell]
    plan: Plan | None = None  # format 1 and `reproduce` have none

    def store(self, is_new: bool = True) -> None:
        cells = [vars(cell) | {"settings": cell.settings.as_dict()} for cell in self.cells]
        plan = self.plan and self.plan.model_dump(mode="json", by_alias=True)
        content = {"format": formats.FORMAT, "kind": self.kind, "plan": plan, "cells": cells}
        if is_new:
            for name, data in origin_files(self.path, []).items():
                write_atomically(self.path / name, data)
            trust_own(name for cell in self.cells for name in cell.settings.plugin_names)
        write_atomically(self.path / formats.STUDY, formats.json_bytes(content))

    def _repr_html_(self) -> str:
        """For a notebook. The tables belong to the reports, above this package."""
        return importlib.import_module("sim.reports.tables").in_a_notebook(self)

    def folder(self, cell: Cell) -> RunFolder:
        return RunFolder(self.path / cell.name)

    @cached_property
    def _opened(self) -> dict[str, Run | InputError]:
        opened: dict[str, Run | InputError] = {}
        for cell in self.cells:
            if self.folder(cell).has(formats.RESULT):
                try:
                    opened[cell.name] = self.folder(cell).open()
                except InputError as error:
                    opened[cell.name] = error
        return opened

    @cached_property
    def runs(self) -> dict[str, Run]:
        """The finished cells, by name."""
        return {name: run for name, run in self._opened.items() if isinstance(run, Run)}

    @cached_property
    def damaged(self) -> dict[str, InputError]:
        """Why each finished cell that does not open does not."""
        return {name: why for name, why in self._opened.items() if isinstance(why, InputError)}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of results.csv: one a cell."""
        return [self._row(cell) for cell in self.cells]

    @property
    def failures(self) -> dict[str, str]:
        return {row["cell"]: row["error"] for row in self.rows if row["status"] == "failed"}

    def _row(self, cell: Cell) -> dict[str, Any]:
        row, folder = {"cell": cell.name, **cell.labels}, self.folder(cell)
        if self.kind == "tune":
            row |= {**cell.tuned, "stage": "trial" if cell.is_trial else "final"}
        if cell.name not in self.runs:
            if cell.name in self.damaged:
                return row | {"status": "failed", "error": str(self.damaged[cell.name])}
            if folder.has(FAILURE):
                error = (folder.path / FAILURE).read_text(encoding="utf-8")
                return row | {"status": "failed", "error": error}
            return row | {"status": "unfinished"}
        result = self.runs[cell.name].result
        link, delivery = result["link"], result["delivery"] or {}
        row["status"] = "diverged" if result["diverged"] else "done"
        if cell.is_trial:  # nothing may be chosen by its test frames
            return row | {"validation_accuracy": result["validation_accuracy"]}
        row = {
            **row,
            # A varied `steps` or `rounds` keeps its column; what was really done gets another.
            **{f"{key}_done" if key in row else key: result[key] for key in _FIGURES},
            "seconds_per_round": result["seconds_per_round"],
            **{f"{hop}_{key}": link[hop][key] for hop in HOPS for key in _OF_A_HOP},
            **{column: link_total(result, key) for key, column in _TOTALS.items()},
            **{f"delivery_{_TOTALS[key]}": delivery.get(key) for key in ("bits", "seconds")},
        }
        return row | {f"logged_{k}" if k in row else k: v for k, v in result["logged"].items()}

    def write_results(self) -> None:
        write_atomically(self.path / RESULTS, formats.csv_bytes(self.rows))


def is_study(path: Path) -> bool:
    return (path / formats.STUDY).is_file()


def open_study(path: str | Path) -> Study:
    """Read a study's folder. A single run's folder is read as a study of one cell."""
    path = Path(path).expanduser().absolute()
    if not is_study(path):
        settings = RunFolder(path).open().settings
        labels = {"method": settings.method.rpartition(":")[2], "seed": settings.seed}
        return Study(path, "run", [Cell(".", labels, settings)])
    content = read_json(path / formats.STUDY)
    try:
        cells = [
            Cell(**each | {"settings": format_1.settings(each["settings"])})
            for each in content["cells"]
        ]
        if any(Path(cell.name).name != cell.name or cell.name == ".." for cell in cells):
            raise ValueError("a cell's name is a path")
        plan = content.get("plan") and Plan.model_validate(content["plan"])
        return Study(path, content["kind"], cells, plan)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path / formats.STUDY} is damaged: {error}") from error


def trust_folder(path: Path) -> list[str]:
    """Trust the plug-ins of a run or a study: as they ran, or else as they are now."""
    if is_study(path):
        study = open_study(path)
        runs = [(study.folder(cell), cell.settings) for cell in study.cells]
    else:
        runs = [(RunFolder(path), RunFolder(path).settings())]
    trusted = []
    for folder, settings in runs:
        names, finished = settings.plugin_names, folder.has(formats.RESULT)
        folder.origin().hand_over_plugins(names, as_run=finished)
        trusted += trust(names)
    return list(dict.fromkeys(trusted))

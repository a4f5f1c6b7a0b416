"""Folders on disk: one writer at a time, whole files only, and nothing overwritten."""

import contextlib
import csv
import json
import math
import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from flower_amc.errors import InputError, RunError
from flower_amc.settings import Settings
from flower_amc.settings.syntax import read_toml
from flower_amc.strategy import checkpoint
from sim.runs import format_1, formats
from sim.runs.origin import Origin, origin_files
from sim.runs.trust import trust_own

_LOCK = ".lock"
_LEFTOVER = re.compile(r"\.(lock|DS_Store|.*\.partial)")


def slug(text: str) -> str:
    """A short, safe file name. Of a plug-in's reference, the class's name."""
    return re.sub(r"[^\w.=+-]+", "_", text.rpartition(":")[2])[:80].strip(".") or "_"


def new_folder_path(name: str) -> Path:
    return Path(
        "runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{slug(name)}-{secrets.token_hex(2)}"
    ).absolute()


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise RunError(f"Cannot write {path}: {error.strerror}.") from error


def require_writable(folder: Path) -> None:
    """Before the work whose results go there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give --out.") from error


@contextlib.contextmanager
def claimed(path: Path, new: bool) -> Iterator[None]:
    """Be the folder's only writer. The claim ends with the process, however that ends."""

    def require_empty() -> None:
        if new and any(not _LEFTOVER.fullmatch(entry.name) for entry in path.iterdir()):
            raise InputError(
                f"{path} is not empty, and a run is never overwritten. Choose another folder, "
                "or go on with `flower-amc resume`."
            )

    lock = filelock.FileLock(path / _LOCK)
    try:
        path.mkdir(parents=True, exist_ok=True)
        require_empty()
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is writing to {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot use {path} as the output folder: {error.strerror}.") from error
    try:
        require_empty()
        yield
    finally:
        lock.release()


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        found = content["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if found not in range(1, formats.FORMAT + 1):
        raise InputError(f"{path} has format {found}; this release reads 1 to {formats.FORMAT}.")
    return content


def link_total(result: dict[str, Any], key: str) -> float | None:
    """A cost over all hops, or None if one's is unknown."""
    costs = [hop[key] for hop in result["link"].values()]
    return None if None in costs else sum(costs)


@dataclass(frozen=True)
class Run:
    """A finished run."""

    path: Path
    settings: Settings
    result: dict[str, Any]
    history: list[dict[str, Any]]

    @property
    def accuracy(self) -> float:
        return self.result["accuracy"]


class SettingsEdited(InputError):
    """A finished run's files are whole, but its settings.toml is not its own."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, name: str, data: bytes) -> None:
        write_atomically(self.path / name, data)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def store(self, settings: Settings) -> None:
        """Begin with settings whose plug-ins this user has named, or trusts."""
        for name, data in origin_files(self.path, settings.plugin_names).items():
            self.write(name, data)
        trust_own(settings.plugin_names)
        self.write(formats.SETTINGS, formats.settings_bytes(settings))

    def settings(self) -> Settings:
        if not self.has(formats.SETTINGS):
            raise InputError(f"{self.path} is no run folder: it has no {formats.SETTINGS}.")
        return format_1.settings(read_toml(self.path / formats.SETTINGS))

    def fingerprints(self) -> dict[str, Any]:
        """Of the data and the plug-in files, as the run found them. Empty if unknown."""
        with contextlib.suppress(InputError, KeyError):
            return self._result()["fingerprints"]
        with contextlib.suppress(InputError):
            return checkpoint.load(self.path / formats.CHECKPOINT)["fingerprints"]
        return {}

    def origin(self) -> Origin:
        return Origin(self.path, self.fingerprints())

    def _result(self) -> dict[str, Any]:
        return read_json(self.path / formats.RESULT)

    def _history(self, result: dict[str, Any]) -> list[dict[str, Any]]:
        path, rounds = self.path / formats.HISTORY, result.get("rounds", 0)
        try:
            text = path.read_text(encoding="utf-8-sig")
            rows = list(csv.DictReader(text.splitlines()))
            history = [{k: float(v) if v else None for k, v in row.items()} for row in rows]
            if not rows or None in rows[-1].values() or history[-1]["round"] != rounds:
                raise ValueError(f"it ends before round {rounds}")
            if not math.isclose(
                history[-1].get("clock_s") or 0, result.get("clock_s") or 0, rel_tol=1e-3
            ):
                raise ValueError("its last row is cut")
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        return history

    def open(self) -> Run:
        settings = self.settings()
        if not self.has(formats.RESULT):
            raise InputError(f"The run in {self.path} is not finished: use `flower-amc resume`.")
        result = self._result()
        history = self._history(result)
        result, history = format_1.result(result, history), list(map(format_1.history_row, history))
        if result["format"] > 1 and format_1.settings(result.get("settings", {})) != settings:
            raise SettingsEdited(
                f"{self.path / formats.SETTINGS} has changed since the run: result.json has its "
                "own settings. For others, use `flower-amc evaluate` or start a new run."
            )
        return Run(self.path, settings, result, history)


def open_run(path: str | Path) -> Run:
    """Read a finished run's folder."""
    return RunFolder(Path(path).expanduser()).open()

"""A run's folder, and the finished run that it holds."""

import contextlib
import csv
import json
import math
import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flower_amc.errors import InputError
from flower_amc.settings import Settings
from flower_amc.settings.syntax import read_toml
from flower_amc.strategy import checkpoint
from sim.runs import format_1, formats
from sim.runs.origin import Origin, origin_files
from sim.runs.trust import trust_own
from sim.system.files import slug, write_atomically


def new_folder_path(name: str) -> Path:
    return Path(
        "runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{slug(name)}-{secrets.token_hex(2)}"
    ).absolute()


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

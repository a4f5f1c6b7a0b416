"""The files outside a folder that its settings name: plug-ins and data. Projects get moved."""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flower_amc import plugins
from flower_amc.data import Dataset, load_dataset
from flower_amc.errors import InputError
from flower_amc.settings import Settings
from flower_amc.settings.syntax import table_named
from sim.runs import formats


def copy_name(digest: str) -> str:
    return f"plugin-{digest[:16]}.py"


def origin_files(folder: Path, references: list[str]) -> dict[str, bytes]:
    """Where a new folder is, and a copy of each plug-in file."""
    sources = plugins.sources(references).values()
    copies = {copy_name(hashlib.sha256(source).hexdigest()): source for source in sources}
    return copies | {formats.ORIGIN: formats.json_bytes({"folder": str(folder.resolve())})}


@dataclass(frozen=True)
class Origin:
    folder: Path
    fingerprints: Mapping[str, Any]  # of those files, as the run found them

    def find(self, path: str) -> Path:
        """The file in the same place beside the folder, if there is one; else where it was."""
        # A cell's paths were made absolute when its study began.
        homes = (self.folder.resolve().parent, self.folder.resolve())
        now = next((home for home in homes if (home / formats.STUDY).is_file()), homes[1])
        try:
            was = json.loads((now / formats.ORIGIN).read_bytes())["folder"]
            moved = Path(os.path.normpath(now / os.path.relpath(path, was)))
        except (OSError, ValueError, KeyError, TypeError):  # format 1 does not say where it was
            return Path(path)
        return moved if moved.exists() else Path(path)

    def located(self, settings: Settings) -> Settings:
        was, before = settings.data, self.fingerprints.get("the data")
        if not was.files:
            return settings
        files = tuple(str(self.find(file)) for file in was.files)
        now = {"source": files[0] if isinstance(was.source, str) else files}
        now |= {"test_source": str(self.find(was.test_source))} if was.test_source else {}
        for key in ("labels", "test_labels"):
            table = table_named(getattr(was, key) or "")[0]
            if table and Path(table).is_absolute():
                now[key] = getattr(was, key).replace(table, str(self.find(table)), 1)
        moved = settings.model_copy(update={"data": was.model_copy(update=now)})
        # A copy, or other files of the same names?
        if before and moved != settings and all(Path(file).exists() for file in was.files):
            with contextlib.suppress(InputError):
                if load_dataset(moved).fingerprint() == before:
                    return moved
            return settings
        return moved

    def load_dataset(self, settings: Settings) -> Dataset:
        return load_dataset(self.located(settings))

    def hand_over_plugins(self, references: list[str], as_run: bool) -> None:
        """Load each file from where it now is, or from its copy: always so if `as_run`."""
        sources, digests = {}, self.fingerprints
        for file in set(filter(None, map(plugins.file_of, references))):
            own, copy = self.find(file), self.folder / copy_name(str(digests.get(file)))
            choices = [path for path in ((copy, own) if as_run else (own, copy)) if path.is_file()]
            if not choices:
                raise InputError(f"Cannot read the plug-in {file}: it is no longer there.")
            sources[file] = plugins.read_once(choices[0])
            digest = hashlib.sha256(sources[file]).hexdigest()
            if as_run and digests.get(file, digest) != digest:
                raise InputError(f"{choices[0]} has changed since the run in {self.folder}.")
            if str(own.parent) not in sys.path and own != Path(file):
                sys.path.append(str(own.parent))  # for the modules beside it
        plugins.hand_over(sources)

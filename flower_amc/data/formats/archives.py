"""SigMF archives. A plain one is read in place, and a compressed one from a temporary copy."""

import os
import posixpath
import shutil
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from flower_amc.data.formats import sigmf
from flower_amc.data.formats.recordings import Stretch
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

_PLAIN, _ZIP = ".sigmf", ".sigmf.zip"
ENDINGS = (_PLAIN, ".sigmf.gz", ".sigmf.xz", ".sigmf.bz2", _ZIP)


class _Member(NamedTuple):
    open: Callable[[], Any]
    size_bytes: int
    first_byte: int | None = None  # in the archive, if it lies there as it is


def _unpacked(member: _Member) -> sigmf.Samples:
    if member.size_bytes > shutil.disk_usage(tempfile.gettempdir()).free / 2:
        raise InputError(
            f"unpacking {member.size_bytes / 1e9:,.1f} GB would fill {tempfile.gettempdir()}. "
            "Unpack it elsewhere, or set TMPDIR."
        )
    with tempfile.NamedTemporaryFile(suffix=sigmf.DATA, delete=False) as copy:
        samples = sigmf.Samples(Path(copy.name), 0, member.size_bytes)
        weakref.finalize(samples, os.remove, copy.name)
        shutil.copyfileobj(member.open(), copy)
    return samples


def _class_of(name: PurePosixPath, shared: int) -> str | None:
    """Its first folder below those that all share, unless that is the recording's own."""
    folders = name.parent.parts[shared:]
    return folders[0] if folders and folders != (name.stem,) else None


def _stretches(file: Path, members: dict[str, _Member]) -> list[Stretch]:
    names = [PurePosixPath(name) for name in members if name.endswith(sigmf.META)]
    visible = {name for name in names if not name.name.startswith(".")}
    if not visible:
        raise InputError(f"it holds no {sigmf.META} file.")
    shared = len(PurePosixPath(posixpath.commonpath([name.parent for name in visible])).parts)
    found: list[Stretch] = []
    paths = {PurePosixPath(name): member for name, member in members.items()}
    texts, samples = {}, {}
    for path, member in paths.items():  # in its order: a compressed stream cannot go back
        if path in visible:
            texts[path] = member.open().read()
        elif path.with_suffix(sigmf.META) in visible and path.suffix == sigmf.DATA:
            place = member.first_byte
            samples[path] = (
                _unpacked(member)
                if place is None
                else sigmf.Samples(file, place, member.size_bytes)
            )
    for number, name in enumerate(sorted(visible, key=str)):
        if name.with_suffix(sigmf.DATA) not in samples:
            raise InputError(f"{name} has no {sigmf.DATA} beside it.")
        own = sigmf.described(
            f"{file.name}/{name}", texts[name], samples[name.with_suffix(sigmf.DATA)]
        )
        label = _class_of(name, shared)
        found += [replace(each, recording=number, label=each.label or label) for each in own]
    return found


def stretches(file: Path, data: DataSettings) -> list[Stretch]:
    if file.name.lower().endswith(_ZIP):
        with zipfile.ZipFile(file) as zipped:
            listed = zipped.infolist()
            return _stretches(
                file, {m.filename: _Member(partial(zipped.open, m), m.file_size) for m in listed}
            )
    is_plain = file.name.lower().endswith(_PLAIN)
    with tarfile.open(file, "r:" if is_plain else "r:*") as tar:
        members = {
            m.name: _Member(
                partial(tar.extractfile, m), m.size, m.offset_data if is_plain else None
            )
            for m in tar
            if m.isfile()
        }
        return _stretches(file, members)

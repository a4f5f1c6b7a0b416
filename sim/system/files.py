"""Files on disk: one writer at a time, whole files only, and nothing overwritten."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from flower_amc.errors import InputError, RunError

_LOCK = ".lock"


_LEFTOVER = re.compile(r"\.(lock|DS_Store|.*\.partial)")


def slug(text: str) -> str:
    """A short, safe file name. Of a plug-in's reference, the class's name."""
    return re.sub(r"[^\w.=+-]+", "_", text.rpartition(":")[2])[:80].strip(".") or "_"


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

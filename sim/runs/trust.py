"""A folder's plug-ins run only if this user has run the same code before, or has said so."""

import contextlib
import hashlib
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from flower_amc import plugins
from flower_amc.errors import InputError

_FLOWERS_OWN = "flwr.serverapp.strategy:", "flwr.server.strategy:"


def _mark(*parts: bytes) -> Path:
    """The file whose presence says that these are trusted."""
    name = hashlib.sha256(b"\0".join(parts)).hexdigest()
    return Path(click.get_app_dir("flower-amc"), "trusted", name)


def _code(references: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Each plug-in, with the source that would run if it is a file."""
    for reference in dict.fromkeys(filter(plugins.is_reference, references)):
        if not reference.startswith(_FLOWERS_OWN):
            yield reference, b"".join(plugins.sources([reference]).values())


def trust(references: Iterable[str]) -> list[str]:
    """This code, and whatever the user may make of a file that is where its reference says."""
    trusted = dict(_code(references))
    for reference, source in trusted.items():
        marks = [_mark(reference.encode(), source)]
        marks += [_mark(reference.encode())] * plugins.is_in_place(
            plugins.file_of(reference), source
        )
        for mark in marks:
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    return list(trusted)


def trust_own(references: Iterable[str]) -> None:
    """For plug-ins that the user has just named. A read-only home must not stop the run."""
    with contextlib.suppress(OSError):
        trust(references)


def require_trust(references: Iterable[str], folder: Path) -> None:
    for reference, source in _code(references):
        is_own = _mark(reference.encode()).exists() and plugins.is_in_place(
            plugins.file_of(reference), source
        )
        if not (is_own or _mark(reference.encode(), source).exists()):
            raise InputError(
                f"{folder} needs the plug-in {reference}, which you have not run before. "
                f"Read it, and if you trust it, say so: flower-amc trust {shlex.quote(str(folder))}"
            )

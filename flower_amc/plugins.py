"""Load what users name as `FILE.py:name` or `module:name`, and trace errors to their lines."""

import ast
import hashlib
import importlib
import itertools
import sys
import traceback
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from flower_amc.errors import InputError, RunError, nearest
from flower_amc.run_state import run_state

_MAIN, _FROM_FILE = "__main__", "plugin_"

_user_files: set[str] = set()
_nameless: dict[str, Any] = {}  # classes and functions that no import leads to, by a made-up name


def is_reference(name: str) -> bool:
    return ":" in name


def file_of(reference: str) -> str | None:
    where = reference.rpartition(":")[0]
    return where if where.endswith(".py") else None


def reference_to(thing: Any) -> str:
    """By which `load` finds this class or function."""
    where, name = thing.__module__, thing.__name__
    module = sys.modules.get(where)
    if getattr(module, name, None) is thing and _nameless.get(f"{where}:{name}", thing) is thing:
        return f"{module.__file__ if module and where.startswith(_FROM_FILE) else where}:{name}"
    names = (f"{_MAIN}:{name}{f'_{n}' * (n > 1)}" for n in itertools.count(1))
    free = (each for each in names if not hasattr(sys.modules[_MAIN], each.partition(":")[2]))
    return next(each for each in free if _nameless.setdefault(each, thing) is thing)


def in_this_process(references: Iterable[str]) -> dict[str, Any]:
    """What another process cannot import, and so must be sent."""
    return {each: load(each) for each in references if each.startswith(f"{_MAIN}:")}


def anchored(reference: str, folder: Path) -> str:
    """The reference with its file, if it has one, as an absolute path."""
    file = file_of(reference)
    if file is None:
        return reference
    return f"{(folder / Path(file).expanduser()).resolve()}{reference[len(file) :]}"


def sources(references: Iterable[str]) -> dict[str, bytes]:
    """The source of each referenced file, for workers that cannot see this file system."""
    return {file: _source(file) for file in map(file_of, references) if file}


def is_in_place(file: str | None, source: bytes) -> bool:
    return file is not None and Path(file).is_file() and Path(file).read_bytes() == source


def digests(references: Iterable[str]) -> dict[str, str]:
    """A hash of the file behind each reference, to tell later whether it was edited."""
    found = {}
    for reference in filter(is_reference, references):
        where = reference.rpartition(":")[0]
        file = file_of(reference) or getattr(sys.modules.get(where), "__file__", None)
        if file and file != "<stdin>":
            found[where] = hashlib.sha256(_source(file)).hexdigest()
    return found


def for_workers(references: Collection[str]) -> dict[str, Any]:
    return sources(references) | in_this_process(references)


def hand_over(plugins: Mapping[str, Any]) -> None:
    """Use these sources in place of their files, and these objects for their references."""
    run_state().plugins.update(plugins)


def load(reference: str) -> Any:
    if known := run_state().plugins.get(reference) or _nameless.get(reference):
        return known
    where, _, name = reference.rpartition(":")
    try:
        module = _run_file(where) if file_of(reference) else _import(where)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot import {where}: {explain(error)}") from error
    if not hasattr(module, name):
        raise InputError(f"{where} defines no '{name}'.{nearest(name, vars(module))}")
    return getattr(module, name)


def place_of(reference: str) -> str:
    """The referenced name, with the line that defines it where it is in a user's file."""
    file, name = file_of(reference), reference.rpartition(":")[2]
    for node in ast.parse(_source(file)).body if file else ():
        if getattr(node, "name", None) == name:
            return f"{file}, line {node.lineno}: {name}"
    return reference


def explain(error: BaseException, folder: Path | None = None) -> str:
    """An exception in one line, placed at the innermost line of a plug-in, or of `folder`."""
    if isinstance(error, InputError | RunError):
        return str(error)
    name = type(error).__name__
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {name}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if frame.filename in _user_files or (folder and Path(frame.filename).is_relative_to(folder))
    ]
    place = f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
    return f"{place}{name}: {error}"


def read_once(path: Path) -> bytes:
    """So that an edit reaches no run or study that is under way."""
    return run_state().resident(("source", path), path.read_bytes)


def _source(file: str) -> bytes:
    if file in (handed_over := run_state().plugins):
        return handed_over[file]
    try:
        return read_once(Path(file))
    except OSError as error:
        raise InputError(f"Cannot read the plug-in {file}: {error.strerror}.") from error


def _search_last(folder: Path) -> None:
    # Last, so that a user's sim.py or strategies.py never hides an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import(name: str) -> ModuleType:
    _search_last(Path.cwd())
    module = importlib.import_module(name)
    _user_files.add(getattr(module, "__file__", None) or name)
    return module


def _run_file(file: str) -> ModuleType:
    source = _source(file)
    name = _FROM_FILE + hashlib.sha256(file.encode() + source).hexdigest()[:16]
    if name not in sys.modules:
        _user_files.add(file)
        _search_last(Path(file).parent)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = file
        try:
            exec(compile(source, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]

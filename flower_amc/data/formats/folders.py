"""Recordings of any format: one file, or a folder with a sub-folder a class."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from flower_amc.data.formats import archives, raw_iq, sigmf, text
from flower_amc.data.formats.catalog import Catalog, NoSamples, explained, listed
from flower_amc.data.formats.recordings import Stretch, cut_into_frames
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

RECORDINGS: dict[str, Callable[[Path, DataSettings], list[Stretch]]] = {
    **dict.fromkeys((sigmf.META, sigmf.DATA), sigmf.stretches),
    **dict.fromkeys(archives.ENDINGS, archives.stretches),
    **dict.fromkeys(raw_iq.SAMPLE_TYPES, raw_iq.raw),
    ".wav": raw_iq.wav,
    **dict.fromkeys(text.ENDINGS, text.stretches),
}
_UNTYPED = (".bin", ".raw", ".dat")  # read in a folder once data.sample-type says how


def ending_of(file: Path) -> str:
    both = "".join(file.suffixes[-2:]).lower()
    return both if both in RECORDINGS else file.suffix.lower()


def _visible_files(folder: Path) -> list[Path]:
    """Without hidden files and folders, such as the ._ copies that macOS leaves."""
    files = (Path(at, name) for at, _, names in os.walk(folder, followlinks=True) for name in names)
    return sorted(
        p for p in files if not any(n.startswith(".") for n in p.relative_to(folder).parts)
    )


def _of_a_folder(folder: Path, data: DataSettings) -> list[Stretch]:
    files, found, unread = _visible_files(folder), list[Stretch](), list[Path]()
    # What `classify` wrote is no label, and must not hide the samples that it points to.
    metadata = {file for file in files if ending_of(file) == sigmf.META}
    ours = {file for file in metadata if sigmf.has_only_verdicts(file)}
    described = set(map(sigmf.samples_of, metadata - ours))
    readers = RECORDINGS | dict.fromkeys(_UNTYPED if data.sample_type else (), raw_iq.raw)
    for file in (file for file in files if file not in described):
        inside, reader = file.relative_to(folder), readers.get(ending_of(file))
        own: list[Stretch] = []
        with explained(inside), suppress(NoSamples):
            own = reader(file, data) if reader and file not in ours else []
        label, first = (
            inside.parts[0] if inside.parent.parts else None,
            found[-1].recording + 1 if found else 0,
        )
        found += [
            replace(
                s,
                recording=first + s.recording,
                label=s.label or label,
                name=str(inside.parent / s.name),
            )
            for s in own
        ]
        unread += [] if own else [inside]
    lost = {file.parts[0] for file in unread if file.parent.parts}
    lost -= {Path(stretch.name).parts[0] for stretch in found}
    names = listed(list(map(str, unread)))
    hint = f"Recordings end in {', '.join(RECORDINGS)}. For {', '.join(_UNTYPED)}, "
    hint += "set data.sample-type."
    if not found:
        raise InputError(f"it holds no recordings{f', only {names}' if names else ''}. {hint}")
    if untyped := [file for file in unread if file.parts[0] in lost and file.suffix in _UNTYPED]:
        raise InputError(f"class {untyped[0].parts[0]} has only files such as {untyped[0]}. {hint}")
    if unread:
        logging.getLogger(__name__).warning("Not read as recordings, in %s: %s.", folder, names)
    return found


def read(path: Path, data: DataSettings) -> Catalog:
    if path.is_dir():
        return cut_into_frames(path, _of_a_folder(path, data), data)
    reader = raw_iq.raw if data.sample_type else RECORDINGS[ending_of(path)]
    return cut_into_frames(path, reader(path, data), data)

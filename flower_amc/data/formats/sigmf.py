"""SigMF recordings: one, a folder of them, or an archive.

The `sigmf` library is not used to read: as of 1.14 it takes a capture's header bytes for samples.
"""

import itertools
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, ValidationError

from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.formats.raw_iq import visible_files
from flower_amc.data.formats.recordings import Stretch, cut_into_frames
from flower_amc.data.formats.samples import SampleType
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

_META, _DATA, _ARCHIVE = ".sigmf-meta", ".sigmf-data", ".sigmf"


class _Core(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: f"core:{name}", allow_inf_nan=False)


class _Global(_Core):
    datatype: str
    sample_rate: PositiveFloat | None = None
    offset: NonNegativeInt = 0
    num_channels: int = 1
    trailing_bytes: NonNegativeInt = 0
    dataset: str | None = None


class _Capture(_Core):
    sample_start: NonNegativeInt = 0
    header_bytes: NonNegativeInt = 0
    frequency: float = 0.0


class _Annotation(_Core):
    sample_start: NonNegativeInt
    sample_count: NonNegativeInt | None = None
    label: str | None = None
    freq_lower_edge: float | None = None
    freq_upper_edge: float | None = None


class _Metadata(BaseModel):
    about: _Global = Field(alias="global")
    captures: list[_Capture] = []
    annotations: list[_Annotation] = []


@dataclass(frozen=True)
class _Recording:
    name: str
    metadata: _Metadata
    file: Path
    offset_bytes: int
    size_bytes: int
    folder_label: str | None = None


def members(folder: Path) -> list[Path]:
    return [file for file in visible_files(folder) if file.suffix in (_META, _ARCHIVE)]


def _parse(text: bytes, name: str) -> _Metadata:
    try:
        return _Metadata.model_validate_json(text.decode("utf-8-sig"))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{name}: {' '.join(map(str, fault['loc']))}: {fault['msg']}.") from error


def _in_archive(path: Path) -> Iterator[_Recording]:
    with tarfile.open(path, "r:") as archive:  # read in place: nothing is unpacked
        entries = {
            m.name: m for m in archive if m.isfile() and not Path(m.name).name.startswith(".")
        }
        for name in sorted(name for name in entries if name.endswith(_META)):
            samples, text = entries.get(name.removesuffix(_META) + _DATA), archive.extractfile(name)
            if samples is None or text is None:
                raise InputError(f"{name} has no {_DATA} beside it.")
            yield _Recording(
                name, _parse(text.read(), name), path, samples.offset_data, samples.size
            )


def _recordings(file: Path) -> Iterator[_Recording]:
    if file.suffix.lower() == _ARCHIVE:
        yield from _in_archive(file)
        return
    meta = file.with_suffix(_META)
    if not meta.is_file():
        raise InputError(f"{meta.name} is missing. To read bare samples, set data.sample-type.")
    metadata = _parse(meta.read_bytes(), meta.name)
    samples = meta.with_name(Path(metadata.about.dataset or file.with_suffix(_DATA)).name)
    if not samples.is_file():
        raise InputError(f"{samples.name} is missing.")
    yield _Recording(meta.name, metadata, samples, 0, samples.stat().st_size)


def _band(
    note: _Annotation, capture: _Capture, recording: _Recording
) -> tuple[float, float] | None:
    low, high, rate = (
        note.freq_lower_edge,
        note.freq_upper_edge,
        recording.metadata.about.sample_rate,
    )
    if low is None or high is None:
        return None
    if rate is None:
        raise InputError(f"{recording.name} gives an annotation's band, but no core:sample_rate.")
    # SigMF wants RF edges where the capture has a frequency; some tools write offsets anyway.
    centres = ((low + high) / 2 - capture.frequency, (low + high) / 2)
    centre = next((c for c in centres if abs(c) <= rate / 2), None)
    if centre is None or high <= low:
        raise InputError(
            f"{recording.name}: the band {low:g} to {high:g} Hz is empty or outside the capture."
        )
    return centre / rate, (high - low) / rate


def _stretches(number: int, recording: _Recording) -> Iterator[Stretch]:
    about, notes = recording.metadata.about, recording.metadata.annotations
    if about.num_channels != 1:
        raise InputError(
            f"{recording.name} has {about.num_channels} channels; only one can be read."
        )
    kind = SampleType.named(about.datatype)
    captures = sorted(recording.metadata.captures, key=lambda c: c.sample_start) or [_Capture()]
    headers = list(itertools.accumulate(capture.header_bytes for capture in captures))
    payload_bytes = recording.size_bytes - headers[-1] - about.trailing_bytes
    end = about.offset + kind.count_in(payload_bytes, f"the data of {recording.name}")
    bounds = [about.offset, *(capture.sample_start for capture in captures[1:]), end]
    for note in notes:
        last = note.sample_start + (note.sample_count or 0)
        if note.sample_start < about.offset or max(last, *bounds) > end:
            raise InputError(
                f"{recording.name} annotates samples {note.sample_start} to {last}, but its data "
                f"runs from {about.offset} to {end}: it is truncated, or core:offset is wrong."
            )
    for capture, header, (first, last) in zip(
        captures, headers, itertools.pairwise(bounds), strict=True
    ):

        def read(
            start: int, stop: int, skipped: int = recording.offset_bytes + header
        ) -> np.ndarray:
            return kind.read(
                recording.file, skipped + (start - about.offset) * kind.size, stop - start
            )

        if not notes:
            yield Stretch(number, read, first, last, recording.folder_label)
        for note in notes:
            start, count = max(first, note.sample_start), note.sample_count
            if count is None:  # to the end of the capture that it starts in
                stop = last if note.sample_start >= first else first
            else:
                stop = min(last, note.sample_start + count)
            if start < stop:
                label = note.label or recording.folder_label
                yield Stretch(number, read, start, stop, label, _band(note, capture, recording))


def read(path: Path, data: DataSettings) -> Catalog:
    recordings = []
    for file in members(path) if path.is_dir() else [path]:
        folder = file.relative_to(path).parts[0] if path not in (file, file.parent) else None
        recordings += [replace(found, folder_label=folder) for found in _recordings(file)]
    stretches = [s for number, found in enumerate(recordings) for s in _stretches(number, found)]
    return replace(cut_into_frames(path, stretches, data), annotated=True)

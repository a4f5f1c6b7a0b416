"""A SigMF recording.

The `sigmf` library is not used to read: as of 1.14 it takes a capture's header bytes for samples.
"""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, ValidationError

from flower_amc.data.formats.recordings import Stretch
from flower_amc.data.formats.samples import SampleType
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

META, DATA = ".sigmf-meta", ".sigmf-data"
OUR_NAME = "flower-amc"  # as the generator of an annotation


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
    generator: str | None = None
    freq_lower_edge: float | None = None
    freq_upper_edge: float | None = None


class _Metadata(BaseModel):
    about: _Global = Field(alias="global")
    captures: list[_Capture] = []
    annotations: list[_Annotation] = []


@dataclass(frozen=True)
class Samples:
    """Where a recording's data lies."""

    file: Path
    first_byte: int
    size_bytes: int


def _parse(text: bytes, name: str) -> _Metadata:
    try:
        return _Metadata.model_validate_json(text.decode("utf-8-sig"))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{name}: {' '.join(map(str, fault['loc']))}: {fault['msg']}.") from error


def _band(
    note: _Annotation, capture: _Capture, rate: float | None, name: str
) -> tuple[float, float] | None:
    low, high = note.freq_lower_edge, note.freq_upper_edge
    if low is None or high is None:
        return None
    if rate is None:
        raise InputError(f"{name} gives an annotation's band, but no core:sample_rate.")
    # SigMF wants RF edges where the capture has a frequency; some tools write offsets anyway.
    centres = ((low + high) / 2 - capture.frequency, (low + high) / 2)
    centre = next((c for c in centres if abs(c) <= rate / 2), None)
    if centre is None or high <= low:
        raise InputError(
            f"{name}: the band {low:g} to {high:g} Hz is empty or outside the capture."
        )
    return centre / rate, (high - low) / rate


def described(name: str, text: bytes, samples: Samples) -> Iterator[Stretch]:
    """One for each annotation in each capture; without annotations, one for each capture."""
    metadata, sigmf = _parse(text, name), json.loads(text)
    about, notes = metadata.about, metadata.annotations
    if about.num_channels != 1:
        raise InputError(f"{name} has {about.num_channels} channels; only one can be read.")
    kind = SampleType.named(about.datatype)
    captures = sorted(metadata.captures, key=lambda c: c.sample_start) or [_Capture()]
    headers = list(itertools.accumulate(capture.header_bytes for capture in captures))
    payload_bytes = samples.size_bytes - headers[-1] - about.trailing_bytes
    end = about.offset + kind.count_in(payload_bytes, f"the data of {name}")
    bounds = [about.offset, *(capture.sample_start for capture in captures[1:]), end]
    for note in notes:
        last = note.sample_start + (note.sample_count or 0)
        if note.sample_start < about.offset or max(last, *bounds) > end:
            raise InputError(
                f"{name} annotates samples {note.sample_start} to {last}, but its data "
                f"runs from {about.offset} to {end}: it is truncated, or core:offset is wrong."
            )
    for capture, header, (first, last) in zip(
        captures, headers, itertools.pairwise(bounds), strict=True
    ):

        def read(start: int, stop: int, header: int = header) -> np.ndarray:
            skipped = samples.first_byte + header + (start - about.offset) * kind.size
            return kind.read(samples.file, skipped, stop - start)

        if kind.is_implausible(read, first, last):
            raise InputError(
                f"the data of {name} is implausible as {about.datatype}: correct core:datatype."
            )
        whole = Stretch(0, read, first, last, None, None, name, about.sample_rate, sigmf=sigmf)
        if not notes:
            yield whole
        for note in notes:
            start, count = max(first, note.sample_start), note.sample_count
            if count is None:  # to the end of the capture that it starts in
                stop = last if note.sample_start >= first else first
            else:
                stop = min(last, note.sample_start + count)
            if start < stop:
                band = _band(note, capture, about.sample_rate, name)
                edges: Any = band and (note.freq_lower_edge, note.freq_upper_edge)
                yield replace(
                    whole,
                    start=start,
                    stop=stop,
                    label=note.label,
                    band=band,
                    annotated=True,
                    edges_hz=edges,
                )


def has_only_verdicts(meta: Path) -> bool:
    notes = _parse(meta.read_bytes(), meta.name).annotations
    return {note.generator for note in notes} == {OUR_NAME}


def samples_of(meta: Path) -> Path:
    dataset = _parse(meta.read_bytes(), meta.name).about.dataset
    return meta.with_name(Path(dataset or meta.with_suffix(DATA)).name)


def stretches(file: Path, data: DataSettings) -> list[Stretch]:
    meta = file.with_suffix(META)
    if not meta.is_file():
        raise InputError(f"{meta.name} is missing. To read bare samples, set data.sample-type.")
    if not (samples := samples_of(meta)).is_file():
        raise InputError(f"{samples.name} is missing.")
    found = list(
        described(meta.name, meta.read_bytes(), Samples(samples, 0, samples.stat().st_size))
    )
    for stretch in found[:1]:  # all share it
        assert stretch.sigmf
        stretch.sigmf["global"]["core:dataset"] = samples.name
    return found

"""Raw IQ files with no header, and WAV files with I and Q as their two channels."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flower_amc.data.formats.catalog import NoSamples
from flower_amc.data.formats.recordings import Stretch, in_memory
from flower_amc.data.formats.samples import SampleType
from flower_amc.errors import InputError
from flower_amc.machine import require_memory
from flower_amc.settings import DataSettings

# URH names a type by the bits of a whole sample.
SAMPLE_TYPES = {
    **dict.fromkeys((".cfile", ".cf32", ".fc32", ".complex", ".iq"), "cf32_le"),
    **dict.fromkeys((".cs16", ".ci16", ".sc16", ".complex32s"), "ci16_le"),
    **dict.fromkeys((".cu16", ".complex32u"), "cu16_le"),
    **dict.fromkeys((".cs8", ".complex16s"), "ci8"),
    **dict.fromkeys((".cu8", ".complex16u"), "cu8"),
}


def _whole(file: Path, datatype: str, first_byte: int, size_bytes: int) -> Stretch:
    kind = SampleType.named(datatype)
    count = kind.count_in(size_bytes, "it, unless data.sample-type is another,")
    about: dict[str, Any] = {"core:datatype": datatype, "core:dataset": file.name}
    capture = {"core:sample_start": 0} | ({"core:header_bytes": first_byte} if first_byte else {})
    if after := file.stat().st_size - first_byte - size_bytes:
        about["core:trailing_bytes"] = after
    sigmf = {"global": about, "captures": [capture]}
    return Stretch(0, kind.reader(file, first_byte), 0, count, None, name=file.name, sigmf=sigmf)


def raw(file: Path, data: DataSettings) -> list[Stretch]:
    datatype = data.sample_type or SAMPLE_TYPES[file.suffix.lower()]
    whole = _whole(file, datatype, 0, file.stat().st_size)
    if not data.sample_type and SampleType.named(datatype).is_implausible(
        whole.read, 0, whole.stop
    ):
        raise InputError(
            "it does not hold plausible float32 samples. Set data.sample-type, "
            "for example to ci16_le or cu8."
        )
    return [whole]


def wav(file: Path, data: DataSettings) -> list[Stretch]:
    from scipy.io import wavfile  # slow to import

    with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):  # extra chunks
        try:
            rate_hz, pairs = wavfile.read(file, mmap=True)
        except ValueError as error:
            if "container size" not in str(error):
                raise
            require_memory(6 * file.stat().st_size, "its 24 bits", "Save it with 16 or 32.")
            rate_hz, pairs = wavfile.read(file)
    if pairs.shape[1:] != (2,):
        raise NoSamples(f"I and Q need two channels, and it has {pairs[:1].size}.")
    if isinstance(pairs, np.memmap):  # whose pages would add up as they are read
        part = pairs.dtype
        datatype = f"c{part.kind}{8 * part.itemsize}_{'b' if part.byteorder == '>' else 'l'}e"
        whole = _whole(file, datatype.replace("8_le", "8"), pairs.offset, pairs.nbytes)
    else:
        whole = in_memory(pairs.astype(np.float32).view(np.complex64).ravel(), file.name)
    return [replace(whole, rate_hz=float(rate_hz))]

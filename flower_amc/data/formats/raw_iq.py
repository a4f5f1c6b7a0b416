"""Raw IQ files with no header: one file, or a folder with a sub-folder a class."""

from pathlib import Path

import numpy as np

from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.formats.recordings import Stretch, cut_into_frames
from flower_amc.data.formats.samples import SampleType
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

SAMPLE_TYPES = {
    **dict.fromkeys((".cfile", ".cf32", ".fc32", ".complex", ".iq"), "cf32_le"),
    **dict.fromkeys((".cs16", ".ci16", ".sc16"), "ci16_le"),
    ".cs8": "ci8",
    ".cu8": "cu8",
}
_UNTYPED = (".bin", ".raw", ".dat")  # read in a folder once data.sample-type says how
_PROBE_SAMPLES = 1 << 14


def _is_no_float32(samples: np.ndarray) -> bool:
    """Integers read as floats span far more magnitudes than any receiver does, or absurd ones."""
    sizes = np.abs(samples.view(np.float32))
    sizes = sizes[sizes != 0]
    if not len(sizes):
        return False
    low, high = np.quantile(np.nan_to_num(sizes, nan=3e38), [0.5, 0.9], method="lower")
    return bool(high > 1e15 or low < 1e-25 or np.mean(sizes < 1.2e-38) > 0.05)


def _stretch(number: int, file: Path, label: str | None, data: DataSettings) -> Stretch:
    kind = SampleType.named(data.sample_type or SAMPLE_TYPES[file.suffix.lower()])
    count = kind.count_in(file.stat().st_size, f"{file.name}, unless data.sample-type is another,")

    def read(start: int, stop: int) -> np.ndarray:
        return kind.read(file, start * kind.size, stop - start)

    middle = max(0, (count - _PROBE_SAMPLES) // 2)
    if (
        kind.part.kind == "f"
        and not data.sample_type
        and _is_no_float32(read(middle, middle + _PROBE_SAMPLES))
    ):
        raise InputError(
            f"{file.name} does not hold plausible float32 samples. Set data.sample-type, "
            "for example to ci16_le or cu8."
        )
    return Stretch(number, read, 0, count, label)


def visible_files(folder: Path) -> list[Path]:
    """Without hidden files and folders, such as the ._ copies that macOS leaves."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        p for p in files if not any(n.startswith(".") for n in p.relative_to(folder).parts)
    )


def read(path: Path, data: DataSettings) -> Catalog:
    if not path.is_dir():
        return cut_into_frames(path, [_stretch(0, path, None, data)], data)
    endings = (*SAMPLE_TYPES, *(_UNTYPED if data.sample_type else ()))
    files = [file for file in visible_files(path) if file.suffix.lower() in endings]
    if not files:
        raise InputError(
            f"it holds no SigMF recordings and no {', '.join(endings)} files. "
            f"Set data.sample-type to read {', '.join(_UNTYPED)} files."
        )
    labels = [None if file.parent == path else file.relative_to(path).parts[0] for file in files]
    stretches = [_stretch(n, file, labels[n], data) for n, file in enumerate(files)]
    return cut_into_frames(path, stretches, data)

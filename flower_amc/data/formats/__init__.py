"""Readers of radio data. Each gives a Catalog: what a file holds, and a way to read some of it."""

from pathlib import Path

from flower_amc.data.formats import folders, hdf5, matlab, npz, radioml_pickle, raw_iq, text
from flower_amc.data.formats.catalog import Catalog, explained
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

_ARRAYS = {
    **dict.fromkeys((".npz", ".npy"), npz.read),
    **dict.fromkeys((".pkl", ".pickle", ".dat", ".01a"), radioml_pickle.read),  # RML22.01A
    **dict.fromkeys((".hdf5", ".h5"), hdf5.read),
    ".mat": matlab.read,
    **dict.fromkeys(text.ENDINGS, text.read),
}
_READERS = dict.fromkeys(folders.RECORDINGS, folders.read) | _ARRAYS
_SELF_DESCRIBING = set(_READERS) - {*raw_iq.SAMPLE_TYPES, ".dat", ".sigmf-data"}


def open_catalog(path: Path, data: DataSettings) -> Catalog:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    ending = folders.ending_of(path)
    if path.is_dir():
        reader = folders.read
    elif data.sample_type and ending in _SELF_DESCRIBING:
        raise InputError(f"{path} states its own sample type: leave data.sample-type unset.")
    elif data.sample_type:
        reader = folders.read
    elif ending in _READERS:
        reader = _READERS[ending]
    else:
        raise InputError(
            f"{path} has none of the endings {', '.join(_READERS)}. "
            "For raw IQ samples, set data.sample-type."
        )
    if data.labels and reader is folders.read:
        raise InputError(f"data.labels is for stored frames, and {path} holds recordings.")
    with explained(path):
        catalog = reader(path, data)
    if data.view == "raw" and not catalog.raw_shape:
        raise InputError(f"{path} holds radio samples, and data.view=raw is for arrays.")
    if not len(catalog):
        raise InputError(f"{path} holds no frames.")
    return catalog

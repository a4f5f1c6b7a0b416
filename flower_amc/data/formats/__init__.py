"""Readers of radio data. Each gives a Catalog: what a file holds, and a way to read some of it."""

from pathlib import Path

from flower_amc.data.formats import hdf5, matlab, npz, radioml_pickle, raw_iq, sigmf
from flower_amc.data.formats.catalog import Catalog
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

_READERS = {
    **dict.fromkeys((".npz", ".npy"), npz.read),
    **dict.fromkeys((".pkl", ".pickle", ".dat"), radioml_pickle.read),
    **dict.fromkeys((".hdf5", ".h5"), hdf5.read),
    ".mat": matlab.read,
    **dict.fromkeys((".sigmf", ".sigmf-meta", ".sigmf-data"), sigmf.read),
    **dict.fromkeys(raw_iq.SAMPLE_TYPES, raw_iq.read),
}
_SELF_DESCRIBING = set(_READERS) - {*raw_iq.SAMPLE_TYPES, ".dat", ".sigmf-data"}


def open_catalog(path: Path, data: DataSettings) -> Catalog:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        reader = sigmf.read if sigmf.members(path) else raw_iq.read
    elif data.sample_type and path.suffix.lower() in _SELF_DESCRIBING:
        raise InputError(f"{path} states its own sample type: leave data.sample-type unset.")
    elif data.sample_type:
        reader = raw_iq.read
    elif path.suffix.lower() in _READERS:
        reader = _READERS[path.suffix.lower()]
    else:
        raise InputError(
            f"{path} has none of the endings {', '.join(_READERS)}. "
            "For raw IQ samples, set data.sample-type."
        )
    try:
        catalog = reader(path, data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # each library has its own for a damaged file
        raise InputError(f"{path} is truncated, damaged or not of its format: {error}") from error
    if data.view == "raw" and not catalog.raw_shape:
        raise InputError(f"{path} holds radio samples, and data.view=raw is for arrays.")
    if not len(catalog):
        raise InputError(f"{path} holds no frames.")
    return catalog

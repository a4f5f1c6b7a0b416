"""HDF5 files such as RadioML 2018.01A. Only the labels and the chosen frames are read."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from flower_amc.data.formats.arrays import catalog_of
from flower_amc.data.formats.catalog import Catalog
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

# The order of its one-hot columns. The classes.txt that ships with it is in another.
RADIOML_2018 = (
    *("OOK", "4ASK", "8ASK", "BPSK", "QPSK", "8PSK", "16PSK", "32PSK"),
    *("16APSK", "32APSK", "64APSK", "128APSK", "16QAM", "32QAM", "64QAM", "128QAM", "256QAM"),
    *("AM-SSB-WC", "AM-SSB-SC", "AM-DSB-WC", "AM-DSB-SC", "FM", "GMSK", "OQPSK"),
)
MOST_FRAMES = 100_000_000


def datasets_in(path: Path) -> dict[str, Any]:
    """The top-level arrays. The file stays open for as long as one of them is in use."""
    found = {k: v for k, v in h5py.File(path, "r").items() if isinstance(v, h5py.Dataset)}
    for name, array in found.items():
        if max(array.shape or (0,)) > MOST_FRAMES:
            raise InputError(f"'{name}' is longer than the limit of {MOST_FRAMES:,}.")
    return found


def read(path: Path, data: DataSettings) -> Catalog:
    arrays = datasets_in(path)
    names = {name.lower(): array for name, array in arrays.items()}
    if set(names) == {"x", "y", "z"} and names["y"].shape[1:] == (len(RADIOML_2018),):
        arrays["classes"] = np.array(RADIOML_2018)
    return catalog_of(path, arrays, data)

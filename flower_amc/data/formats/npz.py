"""NumPy's .npz and .npy files. Pickled objects in them are never loaded."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from flower_amc.data.formats.arrays import catalog_of
from flower_amc.data.formats.catalog import Catalog
from flower_amc.errors import InputError
from flower_amc.machine import require_memory
from flower_amc.settings import DataSettings


class _Members(Mapping[str, np.ndarray]):
    """Loads only the arrays that are asked for."""

    def __init__(self, archive: Any) -> None:
        self.archive = archive

    def __getitem__(self, name: str) -> np.ndarray:
        try:
            return self.archive[name]
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"'{name}' holds Python objects, which could run code. Save it as plain numbers "
                "or text, for example with .astype(str)."
            ) from error

    def __contains__(self, name: object) -> bool:
        return name in self.archive.files

    def __iter__(self) -> Iterator[str]:
        return iter(self.archive.files)

    def __len__(self) -> int:
        return len(self.archive.files)


def read(path: Path, data: DataSettings) -> Catalog:
    if path.suffix.lower() == ".npy":
        return catalog_of(path, {"X": np.lib.format.open_memmap(path, "r")}, data)
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        assert archive.zip
        size = sum(member.file_size for member in archive.zip.infolist())
        require_memory(2 * size, "unpacking it", "Save it as HDF5, which is read in part.")
        return catalog_of(path, _Members(archive), data)

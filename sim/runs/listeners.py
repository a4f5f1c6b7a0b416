"""Who hears of each history row as it is made: a caller's function, and TensorBoard."""

import importlib.util
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from flower_amc.errors import InputError

OnRow = Callable[[dict[str, Any]], object]


class Listeners:
    def __init__(self, on_row: OnRow | None = None, tensorboard: bool = False) -> None:
        if tensorboard and importlib.util.find_spec("tensorboard") is None:
            raise InputError('That needs an extra: pip install ".[tensorboard]" in the project.')
        self._on_row, self._tensorboard = on_row, tensorboard

    def of(self, folder: Path, labels: Mapping[str, Any] = {}) -> OnRow:
        """For one run. A cell's rows come with its labels."""

        events = _Events(folder / "tensorboard")

        def tell(row: dict[str, Any]) -> None:
            if self._tensorboard:
                events.add(row)
            if self._on_row:
                self._on_row({**labels, **row})

        return tell


class _Events:
    """A run's file, which is closed with the last reference to this."""

    _writer: Any = None

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, row: Mapping[str, Any]) -> None:
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            # A resumed run's rows replace those since its checkpoint.
            self._writer = SummaryWriter(str(self._folder), purge_step=row["round"])
            weakref.finalize(self, self._writer.close)
        for name, value in row.items():
            if value is not None and name != "round":
                self._writer.add_scalar(name, value, row["round"])
        self._writer.flush()

"""Who hears of each history row as it is made: a caller's function, and TensorBoard."""

import contextlib
import importlib.util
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

        def tell(row: dict[str, Any]) -> None:
            if self._tensorboard:
                _write_event(folder, row)
            if self._on_row:
                self._on_row({**labels, **row})

        return tell


def _write_event(folder: Path, row: Mapping[str, Any]) -> None:
    """A file each, so that a sweep holds none open. A resumed run's rows replace later ones."""
    from torch.utils.tensorboard import SummaryWriter

    step = row["round"]
    with contextlib.closing(SummaryWriter(str(folder / "tensorboard"), purge_step=step)) as writer:
        for name, value in row.items():
            if value is not None and name != "round":
                writer.add_scalar(name, value, step)

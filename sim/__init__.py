"""Run experiments: the two Flower apps, engines, run folders, studies, reports and commands.

The Python API is `run`, `compare`, `sweep`, `resume` and `open_run`.
"""

import importlib
from typing import Any

from sim.process import prepare_process

prepare_process()

_API = {
    "run": "sim.runs.launch",
    "open_run": "sim.runs.folder",
    "compare": "sim.studies.study",
    "sweep": "sim.studies.study",
    "resume": "sim.studies.study",
}


def __getattr__(name: str) -> Any:
    # On demand, as `--help` cannot wait for torch.
    if name not in _API:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    return getattr(importlib.import_module(_API[name]), name)

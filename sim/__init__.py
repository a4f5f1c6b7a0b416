"""Run experiments: the two Flower apps, engines, run folders, studies, reports and commands.

The Python API is the names in `_API`.
"""

import importlib
from typing import Any

from sim.system.process import BRIEF_SPINNING, environment, unless_chosen

_API = {
    "run": "sim.runs.run",
    "open_run": "sim.runs.folder",
    "compare": "sim.studies.study",
    "sweep": "sim.studies.study",
    "tune": "sim.studies.study",
    "open_study": "sim.studies.folder",
    "plot": "sim.reports.plot",
    "table": "sim.reports.pivot",
    "report": "sim.reports.page",
    "resume": "sim.studies.study",
    "blueprint": "sim.runs.embedded",
}


def __getattr__(name: str) -> Any:
    # On demand, as `--help` cannot wait for torch.
    if name not in _API:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    with environment(unless_chosen(BRIEF_SPINNING)):
        return getattr(importlib.import_module(_API[name]), name)

"""A settings file that repeats a run or a study."""

import os
from pathlib import Path
from typing import Any

import tomli_w

from flower_amc.settings import Settings
from flower_amc.settings.sources import flatten
from sim.reports.groups import Group

FILE = "repeat.toml"


def _portable(value: Any, folder: Path) -> Any:
    """Paths are relative to the file, so that the page tells nothing of a home folder."""
    if isinstance(value, list):
        return [_portable(each, folder) for each in value]
    is_path = isinstance(value, str) and Path(value).anchor == folder.anchor
    return os.path.relpath(value, folder) if is_path else value


def repeating(groups: list[Group], folder: Path) -> tuple[str, str]:
    """The command, and its file in `folder`: what is no default, with a case for each group."""
    defaults, folder = flatten(Settings().as_dict()), folder.resolve()
    seeds = sorted({seed for group in groups for seed in group.runs})
    own = {}
    for group in groups:
        keys = {k: v for k, v in group.settings.items() if k not in ("seed", "filled-in")}
        # A later budget-s would displace `steps`.
        told = {k: v for k, v in keys.items() if v != defaults.get(k) or k in ("method", "steps")}
        own[group.name] = {key: _portable(value, folder) for key, value in told.items()}
    first, *others = own.values()
    common = {k: v for k, v in first.items() if all(keys.get(k) == v for keys in others)}
    lengths = {"steps", "rounds", "budget-s"}  # which displace each other, so they stay together
    if any(key in lengths and key not in common for keys in own.values() for key in keys):
        common = {key: value for key, value in common.items() if key not in lengths}
    sweep: dict[str, Any] = {"seeds": len(seeds)} if seeds[1:] else {}
    if seeds[-1] - seeds[0] >= len(seeds):
        sweep = {"over": {"seed": seeds}}
    if others:
        sweep["cases"] = {
            n: {k: v for k, v in keys.items() if k not in common} for n, keys in own.items()
        }
    text = tomli_w.dumps(common | {"seed": seeds[0]} | ({"sweep": sweep} if sweep else {}))
    return f"flower-amc {'sweep' if sweep else 'run'} {FILE}", text

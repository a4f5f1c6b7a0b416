"""A settings file that repeats a run or a study."""

import os
from pathlib import Path
from typing import Any

import tomli_w

from flower_amc.settings import Settings
from flower_amc.settings.sources import Flat, flatten, merge
from sim.reports.groups import Group

FILE = "repeat.toml"


def _portable(value: Any, folder: Path) -> Any:
    """Paths are relative to the file, so that the page tells nothing of a home folder."""
    if isinstance(value, list):
        return [_portable(each, folder) for each in value]
    is_path = isinstance(value, str) and Path(value).anchor == folder.anchor
    return os.path.relpath(value, folder) if is_path else value


def _beyond(common: Flat, keys: Flat) -> Flat:
    return {key: value for key, value in keys.items() if key not in common}


def _common(cases: list[Flat]) -> Flat:
    """The keys that all share, but for those that a case's own keys would displace."""
    common = {k: v for k, v in cases[0].items() if all(keys.get(k) == v for keys in cases)}
    while True:
        alone, merged = merge(common), [merge(common, _beyond(common, keys)) for keys in cases]
        kept = {k: v for k, v in common.items() if all(each.get(k) == alone[k] for each in merged)}
        if kept == common:
            return common
        common = kept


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
    common = _common(list(own.values()))
    sweep: dict[str, Any] = {"seeds": len(seeds)} if seeds[1:] else {}
    if seeds[-1] - seeds[0] >= len(seeds):
        sweep = {"over": {"seed": seeds}}
    if len(own) > 1:
        sweep["cases"] = {name: _beyond(common, keys) for name, keys in own.items()}
    text = tomli_w.dumps(common | {"seed": seeds[0]} | ({"sweep": sweep} if sweep else {}))
    return f"flower-amc {'sweep' if sweep else 'run'} {FILE}", text

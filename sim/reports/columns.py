"""The columns that `plot` and `table` take: labels, settings, results and the history's."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from flower_amc.errors import InputError, nearest
from flower_amc.settings import HOPS, Settings
from flower_amc.settings.sources import canonical, merge
from sim.reports.groups import Group, groups_of
from sim.runs.folder import Run
from sim.studies.cells import as_label
from sim.studies.folder import Study, open_study
from sim.system.progress import Progress

Folder = str | Path | Run | Study
Folders = Folder | Iterable[Folder]

_WORDS = {
    "accuracy": "{part} accuracy (%)",
    "accuracy_over_link": "{part} accuracy over the link (%)",
    "validation_accuracy": "validation accuracy (%)",
    "accuracy_mean_client": "mean client's accuracy (%)",
    "accuracy_worst_client": "worst client's accuracy (%)",
    "ceiling": "ceiling (%)",
    "round": "rounds",
    "steps": "training batches",
    "values": "values sent",
    "bits": "bits sent",
    "clock_s": "simulated time (s)",
    "clock_s_to_target": "time to the target (s)",
    "energy_j": "energy, with computing (J)",
    "energy_j_to_target": "energy to the target (J)",
    "lr": "learning rate",
}
_UNITS = {
    "db": "dB",
    "dbm": "dBm",
    "s": "s",
    "j": "J",
    "hz": "Hz",
    "m": "m",
    "mw": "mW",
    "deg": "°",
    "gflops": "GFLOPS",
}
_SETTINGS = [key for key, _ in Settings.declared()]


def study_in(folder: Folder) -> Study:
    return open_study(folder.path if isinstance(folder, Run | Study) else folder)


def gathered(folders: Folders) -> list[Group]:
    """Their groups. Of several folders, each has the label `folder` too."""
    given = [folders] if isinstance(folders, Folder) else list(folders)
    studies = {(each := study_in(folder)).path: each for folder in given}
    is_clear = len({path.name for path in studies}) == len(studies)
    groups = []
    for path, study in studies.items():
        if not (own := groups_of(study)):
            raise InputError(f"{path} has no finished run.")
        if left_out := len(study.cells) - len(study.runs):
            Progress().say(f"{path}: {left_out} failed or unfinished cells are left out.")
        label = {"folder": path.name if is_clear else os.path.relpath(path)} if given[1:] else {}
        groups += [replace(group, labels=group.labels | label) for group in own]
    if not groups:
        raise InputError("Give at least one folder.")
    return groups


def _plain(value: Any) -> Any:
    is_whole = isinstance(value, float) and abs(value) < 1e15 and not value % 1
    return int(value) if is_whole else as_label(value)


def _as_setting(group: Group, key: str) -> Any:
    key = canonical(key).replace("link.", "uplink.", key.startswith("link."))
    return _plain(group.settings.get(key))


def known(groups: list[Group], key: str) -> str:
    """The key as it is spelt here."""
    results = [name for group in groups for row in group.rows for name in row]
    history = [name for group in groups for name in group.first.history[-1]]
    names = [*(k for g in groups for k in (*g.labels, *g.settings)), *results, *history, *_SETTINGS]
    names += [f"link.{name.removeprefix('uplink.')}" for name in _SETTINGS if "uplink." in name]
    for spelling in (key, canonical(key), key.replace("-", "_")):
        if spelling in names and spelling != "seed":
            return spelling
    hint = "Seeds are averaged." if key == "seed" else nearest(key, names).strip()
    raise InputError(
        f"There is no column '{key}'. {hint or 'See results.csv, history.csv and the settings.'}"
    )


def is_result(groups: list[Group], key: str) -> bool:
    is_label = any(key in group.labels or key in group.tuned for group in groups)
    return not is_label and any(key in row for group in groups for row in group.rows)


def value_of(group: Group, key: str) -> Any:
    """Of a label or a setting."""
    return _plain(group.labels[key]) if key in group.labels else _as_setting(group, key)


def samples_of(group: Group, key: str) -> list[float]:
    """Each seed's figure. Nothing if one lacks it: the mean of the lucky ones would flatter."""
    values: list[Any] = [row.get(key, _as_setting(group, key)) for row in group.rows]
    return list(map(float, values)) if all(isinstance(each, Real) for each in values) else []


def in_history(row: dict[str, Any], key: str) -> float | None:
    if key in ("values", "bits"):
        parts = [row[f"{hop}_{key}"] for hop in HOPS]
        return None if None in parts else sum(parts)
    return row.get("accuracy" if key == "validation_accuracy" else key)


def _differ_in_more(a: Group, b: Group, label: str, named: set[str]) -> bool:
    """Whether two cases or folders have other settings too than those that are named."""
    keys = (a.settings.keys() | b.settings.keys()) - named - a.tuned.keys() - b.tuned.keys()
    return a.labels.get(label) != b.labels.get(label) and any(
        a.settings.get(key) != b.settings.get(key) for key in keys if not key.startswith("threads.")
    )


def telling_apart(groups: list[Group], first: Sequence[str], taken: Sequence[str]) -> list[str]:
    """`first`, and the labels without which unlike groups would be taken for one."""

    def kinds(keys: Sequence[str]) -> int:
        return len({repr([value_of(group, key) for key in keys]) for group in groups})

    keys = list(first)
    labels = dict.fromkeys(key for group in groups for key in group.labels if key != "folder")
    for key in [*labels, *["folder"] * ("folder" in groups[0].labels)]:
        adds = kinds([*taken, *keys, key]) > kinds([*taken, *keys])
        if adds or (key == "method" and not keys and key not in taken):
            keys.append(key)
    named = {*merge(dict.fromkeys([*taken, *labels], 0)), "seed", "filled-in", "eval-every"}
    for key in [each for each in ("case", "folder") if each not in (*keys, *taken)]:
        joined: dict[str, list[Group]] = {}
        for group in groups:
            joined.setdefault(repr([value_of(group, k) for k in ("method", *keys)]), []).append(
                group
            )
        if any(
            _differ_in_more(first, other, key, named)
            for first, *rest in joined.values()
            for other in rest
        ):
            keys.append(key)
    return keys


def title_of(key: str, part: str = "test") -> str:
    """In words, with its unit."""
    if key in _WORDS:
        return _WORDS[key].format(part=part)
    *words, last = key.replace("_", " ").replace("-", " ").replace(".", " ").split() or [key]
    words += [f"({_UNITS[last]})" if words and last in _UNITS else last]
    return " ".join("SNR" if word == "snr" else word for word in words)


def require_labels(groups: list[Group], keys: Sequence[str]) -> None:
    for key in keys:
        is_label = any(key in group.labels or key in group.settings for group in groups)
        if not (is_label or key in _SETTINGS or key.startswith("link.")):
            raise InputError(f"'{key}' is a result. Runs are told apart by a setting or a label.")

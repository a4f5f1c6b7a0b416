"""Merge the sources of settings. Later ones win: defaults, preset or file, command line."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flower_amc import plugins
from flower_amc.errors import InputError, nearest
from flower_amc.settings.schema import HOPS, NAMED_SOURCES, Settings
from flower_amc.settings.syntax import parse_pairs, read_toml, table_named

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}

# A later source that gives a key on the left drops the earlier ones on the right.
_DISPLACES = {
    "steps": ("rounds",),
    "budget-s": ("rounds",),
    "data.frames-per-class": ("data.frames-per-client",),
    "data.snr-db": ("data.snr-min-db", "data.snr-max-db"),
    "data.snr-min-db": ("data.snr-db",),
    "data.snr-max-db": ("data.snr-db",),
    **{f"{hop}.snr-db": (f"{hop}.noise-dbm",) for hop in HOPS},
}

# What a run filled in, of the keys that begin as on the right, goes when the left one changes.
_FOLLOWERS = {
    "method": ("local-steps", "threads.client", "strategy.", "model.name"),
    "fedavg-local-steps": ("local-steps",),
    "model.name": ("model.options.",),
    **{f"{hop}.{key}": (f"{hop}.options.",) for hop in HOPS for key in ("kind", "codec")},
}

Flat = dict[str, Any]


def canonical(key: str) -> str:
    key = key.strip().replace("_", "-")
    return key if _is_a_plugins(key) else key.lower()


def _is_a_plugins(key: str) -> bool:
    """A key that only its plug-in can check."""
    section, _, name = key.partition(".options.")
    return key.startswith("strategy.") or bool(name and section in ("link", "model", *HOPS))


def _as_typed(value: Any) -> Any:
    """From Python, a setting may be a path, or a plug-in's class or function."""
    if isinstance(value, list) and any(isinstance(each, Path) or callable(each) for each in value):
        return list(map(_as_typed, value))
    if inspect.isclass(value) or inspect.isfunction(value):
        return plugins.reference_to(value)
    return str(value) if isinstance(value, Path) else value


def leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _as_typed(value)


def flatten(values: Mapping[str, Any]) -> Flat:
    flat: Flat = {}
    for key, value in leaves(values):
        if flat.setdefault(canonical(key), value) is not value:
            raise InputError(f"The setting '{key}' is given twice.")
    return flat


def anchor_paths(flat: Flat, folder: Path) -> Flat:
    """Make paths absolute, so that they mean the same to workers and to a later resume."""
    anchored = dict(flat)
    for key, value in flat.items():
        if isinstance(value, list | tuple) and key != "data.classes":  # an axis of a sweep
            anchored[key] = [anchor_paths({key: item}, folder)[key] for item in value]
        if not isinstance(value, str):
            continue
        if "\0" in value:
            raise InputError(f"The value of '{key}' holds a NUL character.")
        if key in ("data.source", "data.test-source") and value not in NAMED_SOURCES:
            path = (folder / Path(value).expanduser()).resolve()
            is_list = key == "data.source" and "," in value and not path.exists()
            parts = [part.strip() for part in value.split(",")]
            anchored[key] = anchor_paths({key: parts}, folder)[key] if is_list else str(path)
        elif key in ("data.labels", "data.test-labels"):  # or else it is beside the frames
            table, column = table_named(value)
            if table and (path := folder / Path(table).expanduser()).is_file():
                anchored[key] = f"{path.resolve()}{f':{column}' if column else ''}"
        else:
            anchored[key] = plugins.anchored(value, folder)
    return anchored


def locate(source: str | Path) -> Path:
    """The file behind a preset's name or a path."""
    if str(source) in PRESETS:
        return PRESETS[str(source)]
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(
            f"'{source}' is neither a file nor a preset ({', '.join(PRESETS)})."
            f"{nearest(str(source), PRESETS)}"
        )
    return path


def read_source(source: str | Path | Settings) -> tuple[Flat, dict[str, Any]]:
    """A preset's or file's settings, with paths relative to it, and its [sweep] table."""
    if isinstance(source, Settings):
        replaced = {"replaced-method": source.replaced_method} if source.replaced_method else {}
        return flatten(source.as_dict()) | replaced, {}
    path = locate(source)
    values = read_toml(path)
    sweep = values.pop("sweep", {})
    return as_it_was_meant(anchor_paths(flatten(values), path.parent)), sweep


def as_it_was_meant(flat: Flat) -> Flat:
    """A run stores every key. One that it lacks came later, and must not change its meaning."""
    if not {"threads.server", "recalibrate", "data.roll-off", "relay.gain-floor"} <= set(flat):
        return flat
    if flat.get("data.source") != "synthetic":
        flat = {"data.keep-apart": False} | flat
    elif flat.get("data.samples-per-symbol") != 1:
        flat = {"data.start": "on-symbol"} | flat
    if "uplink.codec" in flat:
        return flat
    # Format 1 did not store which keys the run had worked out.
    is_own = flat.get("local-steps") in (1, flat.get("fedavg-local-steps"))
    return flat | {"filled-in": ["local-steps"] * is_own + ["recalibrate", "threads.client"]}


def _make_way(merged: Flat, flat: Flat) -> None:
    """Take out of earlier sources what would keep a later one's keys from taking effect."""
    for key in flat:
        for displaced in _DISPLACES.get(key, ()):
            merged.pop(displaced, None)
    if isinstance(files := flat.get("data.source"), list):
        merged |= {"data.partition": "files", "clients": len(files)}
    elif files and merged.get("data.partition") == "files":
        del merged["data.partition"]
    if files and merged.get("data.source", files) not in (files, *NAMED_SOURCES):
        merged.pop("data.keep-apart", None)  # that was said of other frames
    if flat.get("budget-s"):
        merged["steps"] = 0
    if flat.get("method", merged.get("method")) != merged.get("method", flat.get("method")):
        merged.setdefault("replaced-method", merged["method"])
    if isinstance(filled_in := merged.get("filled-in"), list | tuple):
        changed = [key for key in _FOLLOWERS if key in flat and flat[key] != merged.get(key)]
        stale = tuple(start for key in changed for start in _FOLLOWERS[key])
        stale += ("recalibrate",) * ("method" in flat)  # so that all of a comparison get one rule
        for key in [key for key in map(str, filled_in) if key.startswith(stale)]:
            merged.pop(key, None)
        merged["filled-in"] = [key for key in filled_in if key in merged and key not in flat]


def merge(*layers: Mapping[str, Any]) -> Flat:
    merged: Flat = {}
    for layer in layers:
        flat = anchor_paths(flatten(layer), Path.cwd())
        for key in [key for key in flat if key.startswith("link.")]:
            _require_known(key)
            value = flat.pop(key)
            for hop in HOPS:
                flat.setdefault(hop + key.removeprefix("link"), value)
        _make_way(merged, flat)
        merged.update(flat)
    return merged


_KEYS = [
    key for key, _ in Settings.declared() if key.rpartition(".")[2] not in ("strategy", "options")
]
_KEYS += [key.removeprefix("down") for key in _KEYS if key.startswith("downlink.")]
_HIDDEN_KEYS = ["replaced-method"]


def _require_known(key: str) -> None:
    if key not in _KEYS + _HIDDEN_KEYS and not _is_a_plugins(key):
        same_ending = [known for known in _KEYS if known.endswith(f".{key}")]
        hint = f" Did you mean {' or '.join(map(repr, same_ending))}?" if same_ending else ""
        raise InputError(f"Unknown setting '{key}'.{hint or nearest(key, _KEYS)}")


def build(*layers: Mapping[str, Any]) -> Settings:
    """Settings from the defaults and then each layer of keys, dotted or nested."""
    nested: dict[str, Any] = {}
    for key, value in merge(*layers).items():
        _require_known(key)
        section, _, name = key.partition(".")
        if section != "strategy" and name.startswith("options."):
            own = nested.setdefault(section, {}).setdefault("options", {})
            own[name.removeprefix("options.")] = value
        elif name:
            nested.setdefault(section, {})[name] = value
        else:
            nested[key] = value
    return Settings.checked(nested)


def read_run_config(config: Mapping[str, Any], folder: Path) -> tuple[list[Flat], str | None]:
    """A Flower run config as layers of settings, and its `out`.

    Beside any key it may hold `settings`, a preset or file, and `set`, a string of KEY=VALUE pairs.
    """
    keys = flatten(config)
    out, source = keys.pop("out", None), str(keys.pop("settings", "quick"))
    base = read_source(source if source in PRESETS else folder / Path(source).expanduser())[0]
    pairs = flatten(parse_pairs(str(keys.pop("set", ""))))
    layers = [base, anchor_paths(pairs, folder), anchor_paths(keys, folder)]
    return layers, None if out is None else str(out)


def load_settings(
    source: str | Path | Settings = "quick", changes: Mapping[str, Any] | None = None, **keys: Any
) -> Settings:
    """Settings from a preset, a TOML file or other settings, with `changes` and `keys` on top.

    >>> load_settings("quick", {"uplink.snr-db": 10}, method="fedavg").uplink.snr_db
    10.0
    """
    return build(read_source(source)[0], {**(changes or {}), **keys})

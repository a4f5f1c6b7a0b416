"""Reading what releases up to 0.1.1 stored. A folder is migrated as it is read, never on disk."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import pydantic_core

from flower_amc.settings import HOPS, Settings
from flower_amc.settings.sources import as_it_was_meant, build, flatten

# Format 1 hashed the settings that differed from its defaults. These have changed since.
DEFAULTS = {
    "uplink.power": "paper",
    "link.side-bits": 32,
    "link.gradient": "straight",
    "link.coherence-s": 0,
    "devices.watts": [0.0],
}


def settings(stored: Mapping[str, Any]) -> Settings:
    """Stored settings of any format. Format 1 has no codec, and differs as in DEFAULTS."""
    uplink = stored.get("uplink")
    is_old = isinstance(uplink, Mapping) and "codec" not in uplink
    return build(
        DEFAULTS if is_old else {}, as_it_was_meant(flatten(stored)), {"replaced-method": None}
    )


def result(stored: dict[str, Any], history: list[dict[str, Any]]) -> dict[str, Any]:
    """What format 1 did not measure is null."""
    link = {hop: {"bits": None, "median_snr_db": None} | stored["link"][hop] for hop in HOPS}
    unknown = dict.fromkeys(["delivery", "not_scored_over_link", "rounds_unchanged"])
    unknown |= dict.fromkeys(["clock_s", "computing", "timeline", "late_replies"])
    unknown |= dict.fromkeys(["accuracy_mean_client", "accuracy_worst_client", "accuracy_spread"])
    unknown |= dict.fromkeys(["clients_unscored", "label_skew"])
    unknown |= {f"{key}_to_target": None for key in ("clock_s", "energy_j", "steps", "bits")}
    known = {"validation_accuracy": history[-1]["accuracy"], "energy_j": history[-1]["energy_j"]}
    return unknown | known | {"logged": {}} | stored | {"link": link}


def history_row(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {key: stored.get(key) for key in (*(f"{hop}_bits" for hop in HOPS), "clock_s")}


def checkpoint(stored: dict[str, Any], now: Settings) -> dict[str, Any]:
    """Its settings are the folder's, if they have the hash that it holds."""

    def departures(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        return {
            key: departures(value, defaults[key])
            if isinstance(value, dict) and key != "strategy"
            else value
            for key, value in values.items()
            if value != defaults[key]
        }

    later: Any = {"filled_in": True, "data": {"start", "keep_apart"}}
    text = pydantic_core.to_json(
        departures(now.model_dump(exclude=later), build(DEFAULTS).model_dump())
    )
    same = hashlib.sha256(text).hexdigest() == stored["fingerprints"]["the settings"]
    if state := stored["state"]:
        hops = {hop: [*usage, math.nan, None] for hop, usage in state.pop("ledger").items()}
        state["channel"] = {"ledger": {"hops": hops, "clients": {}}, "residuals": {}}
        state["position"]["rounds_unchanged"] = math.nan
        state["position"]["history"] = list(map(history_row, state["position"]["history"]))
    return stored | {"settings": now.as_dict() if same else None}

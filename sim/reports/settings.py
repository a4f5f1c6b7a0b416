"""The table of settings, from their definition."""

import json
from typing import Any, Literal, get_args, get_origin

from flower_amc.settings import HOPS, Settings
from flower_amc.settings.sources import leaves
from sim.reports.table import Table


def _shown(value: Any) -> str:
    if value is None or value == []:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def settings_table(settings: Settings) -> Table:
    values, rows = dict(leaves(settings.model_dump(mode="json", by_alias=True))), []
    for key, field in Settings.declared():
        section, _, name = key.partition(".")
        meaning = str(field.description)
        if get_origin(field.annotation) is Literal:
            meaning += f" ({', '.join(f'`{choice}`' for choice in get_args(field.annotation))})"
        if section == HOPS[0]:
            each = [_shown(values.get(f"{hop}.{name}")) for hop in HOPS]
            rows.append(
                [f"link.{name}", each[0] if len(set(each)) == 1 else " / ".join(each), meaning]
            )
        elif section not in HOPS:
            rows.append([key, _shown(values.get(key)), meaning])
    note = "`link.KEY` sets `uplink.KEY`, `downlink.KEY` and `relay.KEY`; values are in that order."
    return Table("settings", "Settings", ["key", "value", "meaning"], rows, note)

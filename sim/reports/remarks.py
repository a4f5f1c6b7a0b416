"""One line for a result that is useless as it stands: why, and what to try."""

import math
from typing import Any

from flower_amc.link import AnalogLink
from sim.reports.summary import Group

_HARMLESS_SNR_DB = 30


def _near_chance(result: dict[str, Any]) -> bool:
    """Within a third of naming the largest class, or within three standard errors of it."""
    sizes = [sum(row) for row in result["confusion"]]
    chance = max(sizes) / sum(sizes)
    error = math.sqrt(chance * (1 - chance) / sum(sizes))
    return result["accuracy"] / 100 <= chance + max(3 * error, min(chance, 1 - chance) / 3)


def _why_at_chance(group: Group) -> str:
    settings, link = group.first.settings, group.first.result["link"]
    noisy = {
        name: link[name]["snr_db"]
        for name, hop in settings.hops.items()
        if hop.kind != "digital"
        and link[name]["snr_db"] is not None
        and min(hop.snr_db, link[name]["snr_db"]) < _HARMLESS_SNR_DB
    }
    if not noisy:
        return "its link is clean. Try more steps, or another lr."
    name = min(noisy, key=noisy.__getitem__)
    hop, why = settings.hops[name], f"its tensors arrived at {noisy[name]:.1f} dB on the {name}"
    if hop.power == "paper":
        deviation = math.sqrt(AnalogLink(hop).noise_variance / hop.spread)
        why += f" overall, but every value, however small, got noise of σ = {deviation:.2g}"
    if settings.strategy.get("send") == "weights":
        return f"{why}. Try --set strategy.send=updates --set uplink.power=equal."
    return f"{why}. Try a higher {name}.snr-db, or {name}.kind=digital."


def remarks_on(groups: list[Group]) -> list[str]:
    lines = []
    for group in groups:
        results = [run.result for run in group.runs.values()]
        if diverged := sum(result["diverged"] for result in results):
            seeds = f" in {diverged} of {len(results)} seeds" * (len(results) > 1)
            lines.append(
                f"{group.name} diverged{seeds}: a loss or logit was not finite. "
                "Try a lower lr or less noise."
            )
        elif all(map(_near_chance, results)):
            lines.append(f"{group.name} is at or near chance: {_why_at_chance(group)}")
    return lines

"""One line for a result that is useless as it stands: why, and what to try."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

from flower_amc.link import AnalogLink
from flower_amc.link.kinds import DIGITAL_KINDS
from sim.reports.groups import Group
from sim.reports.wording import describe_hop
from sim.runs import formats
from sim.runs.position import TIMELESS_ROUNDS
from sim.studies.idle_keys import without_effect

_HARMLESS_SNR_DB = 30
_HARMLESS_BITS = 8
_HARMLESS_OVERRUN = 1.1
_HARMLESS_SKEW = 0.25
_POOR_POINTS = 15  # below the ceiling
_IMMUNE_TO_SKEW = ("local", "central", "pooled-split", "one-round")
_MOST_NAMES = 4


def _near_chance(result: dict[str, Any], key: str = "accuracy") -> bool:
    """Within a third of naming the largest class, or within three standard errors of it."""
    sizes = [sum(row) for row in result["confusion"]]
    chance = max(sizes) / sum(sizes)
    error = math.sqrt(chance * (1 - chance) / sum(sizes))
    return result[key] / 100 <= chance + max(3 * error, min(chance, 1 - chance) / 3)


def _collapsed(group: Group) -> list[str]:
    """Seeds that are far below the best, or at chance where that is not."""
    best = max((run.result for run in group.runs.values()), key=lambda result: result["accuracy"])
    return [
        f"seed {seed}: {run.accuracy:.1f} %"
        for seed, run in group.runs.items()
        if run.accuracy < best["accuracy"] - _POOR_POINTS
        or (_near_chance(run.result) and not _near_chance(best))
    ]


def _skew(group: Group) -> str | None:
    """What to say if its clients train on mixes of classes that are far from the whole."""
    result = group.first.result
    if group.first.settings.data.partition in ("iid", "quantity"):
        return None
    if (
        group.first.settings.method in _IMMUNE_TO_SKEW
        or (result["label_skew"] or 0) < _HARMLESS_SKEW
    ):
        return None
    return (
        f"label skew. {100 * result['label_skew']:.0f} % of the frames would have to change class "
        "for all clients to have one mix. Try --method pooled-split, or data.partition=iid."
    )


def _why_at_chance(group: Group) -> str:
    settings, link = group.first.settings, group.first.result["link"]
    if settings.deadline_s and not group.first.result["steps"]:
        return "no reply met the deadline. Raise deadline-s."
    as_weights = settings.strategy.get("send") == "weights"
    for name, hop in settings.hops.items():
        coarse = hop.kind in DIGITAL_KINDS and hop.bits < _HARMLESS_BITS
        if link[name]["values"] and (hop.codec != "none" or coarse):
            why = f"its {name} is {describe_hop(hop)}."
            if as_weights and name == "uplink":
                return f"{why} Compress changes, not weights: --set strategy.send=updates."
            return f"{why} Try sending more, or compress another hop."
    seen = {name: hop["median_snr_db"] for name, hop in link.items()}
    seen = {name: link[name]["snr_db"] if snr is None else snr for name, snr in seen.items()}
    noisy = {
        name: seen[name]
        for name, hop in settings.hops.items()
        if hop.kind not in DIGITAL_KINDS
        and seen[name] is not None
        and min(hop.reference_snr_db, seen[name]) < _HARMLESS_SNR_DB
    }
    if not noisy:
        return _skew(group) or "its link is clean. Try more steps, or another lr."
    name = min(noisy, key=noisy.__getitem__)
    hop, why = settings.hops[name], f"its tensors arrived at {noisy[name]:.1f} dB on the {name}"
    if hop.power != "equal":
        deviation = math.sqrt(AnalogLink(hop).noise_variance / hop.spread)
        why += f", and every value, however small, got noise of σ = {deviation:.2g}"
    if hop.fading != "none":
        why += ", under fading"
    if as_weights:
        equal = " --set uplink.power=equal" * (settings.uplink.power != "equal")
        return f"{why}. Try --set strategy.send=updates{equal}."
    return f"{why}. Try a higher {name}.snr-db, or {name}.kind=digital."


def _identical(groups: list[Group]) -> list[str]:
    by_models: dict[tuple, list[str]] = {}
    for group in groups:
        files = {seed: run.path / formats.MODEL for seed, run in group.runs.items()}
        digests = [
            (seed, hashlib.sha256(file.read_bytes()).digest())
            for seed, file in files.items()
            if file.exists()
        ]
        by_models.setdefault(tuple(digests), []).append(group.name)
    return [
        f"These ended with identical models: {'; '.join(names[:_MOST_NAMES])}"
        + (f"; and {len(names) - _MOST_NAMES} more." if len(names) > _MOST_NAMES else ".")
        for digests, names in by_models.items()
        if digests and len(names) > 1
    ]


def _versions(groups: list[Group]) -> list[str]:
    digests: dict[str, set[str]] = {}
    for run in (run for group in groups for run in group.runs.values()):
        for file, digest in run.result.get("fingerprints", {}).items():
            digests.setdefault(file, set()).add(digest)
    files = [file for file, found in digests.items() if file != "the data" and len(found) > 1]
    return [f"Cells ran different versions of {file}; each folder has its own." for file in files]


def _on_time(group: Group) -> Iterator[str]:
    settings, results = group.first.settings, [run.result for run in group.runs.values()]
    if late := sum(result["late_replies"] or 0 for result in results):
        yield f"{group.name}: {late:,} replies missed the deadline, and were not used."
    if not settings.budget_s or any(result["diverged"] for result in results):
        return
    used = [result["clock_s"] / settings.budget_s for result in results]
    if max(used) > _HARMLESS_OVERRUN:
        yield f"{group.name} had {max(used):.2g} times the budget: its last round was played out."
    elif min(used) < 1 and not (settings.steps or settings.rounds):
        yield (
            f"{group.name} stopped after {TIMELESS_ROUNDS} rounds that took no simulated time. "
            "Give server.gflops, or steps."
        )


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
            over_link = [r for r in results if r["accuracy_over_link"] is not None]
            if any(not _near_chance(r, "accuracy_over_link") for r in over_link):
                why = "it learned on what the link left, and only works over the link."
                lines.append(f"{group.name} is at or near chance at the client: {why}")
            else:
                lines.append(f"{group.name} is at or near chance: {_why_at_chance(group)}")
        elif collapsed := _collapsed(group):
            lines.append(
                f"{group.name} collapsed in {len(collapsed)} of {len(results)} seeds, which count "
                f"in its mean ({', '.join(collapsed[:_MOST_NAMES])})."
            )
        if (
            (why_poor := _skew(group))
            and not diverged
            and not all(map(_near_chance, results))
            and all(r["accuracy"] < (r["ceiling"] or 0) - _POOR_POINTS for r in results)
        ):
            lines.append(f"{group.name} scores poorly. A likely cause is {why_poor}")
        if unchanged := sum(result["rounds_unchanged"] or 0 for result in results):
            rounds = sum(result["rounds"] for result in results)
            lines.append(f"{group.name}: {unchanged:,} of {rounds:,} rounds changed nothing.")
        lines += _on_time(group)
        lines += filter(None, (result["not_scored_over_link"] for result in results))
    lines += without_effect([group.first.settings for group in groups])
    return [*dict.fromkeys(lines), *_identical(groups), *_versions(groups)]

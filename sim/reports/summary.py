"""The tables that any study has."""

import itertools
from collections.abc import Callable
from typing import Any

from flower_amc.settings import HOPS
from sim.reports.groups import Group
from sim.reports.spread import NOTES, with_interval
from sim.reports.table import Table, number
from sim.reports.wording import describe_hop, sends_analog

COSTS = {"values": ",.0f", "bits": ",.0f", "seconds": ".3g", "joules": ".3g"}


def _link_note(groups: list[Group]) -> str:
    hops = [hop for group in groups for hop in group.first.settings.hops.values()]
    analog = any(map(sends_analog, hops))
    overall = any("(" in group.snr_db(hop) for group in groups for hop in HOPS)
    return (
        "SNR is what the median value saw"
        + "; in brackets, all values together" * overall
        + "."
        + " Analog values take airtime, not bits." * analog
    )


def accuracy_table(groups: list[Group], validation: bool = False) -> Table:
    seeded = any(len(group.runs) > 1 for group in groups)
    rows = [
        [
            *group.labels.values(),
            with_interval(group.values(lambda r: r["accuracy"])),
            *[with_interval(group.values(lambda r: r["validation_accuracy"]))] * validation,
            with_interval(group.of_all_seeds("accuracy_over_link")),
            number(group.mean(lambda r: r["ceiling"])),
            number(group.mean(lambda r: r["steps"]), ",.0f"),
            *(number(group.total(cost), COSTS[cost]) for cost in ("values", "bits", "seconds")),
            group.snr_db("uplink"),
            *[len(group.runs)] * seeded,
        ]
        for group in groups
    ]
    columns = ["accuracy %", *["validation %"] * validation, "over link %", "ceiling %", "batches"]
    columns += ["values sent", "bits sent", "airtime s", "uplink SNR dB"]
    note = f"{NOTES['interval']} Diverged seeds count. " * seeded
    note += "Choose settings by the validation frames alone. " * validation
    note += _link_note(groups)
    columns = [*groups[0].labels, *columns, *["seeds"] * seeded]
    return Table(
        "accuracy", "Accuracy on the test frames", columns, rows, note, labels=len(groups[0].labels)
    )


def _costs(group: Group, pick: Callable[[dict[str, Any]], dict | None]) -> list[str]:
    def mean(cost: str) -> float | None:
        return group.mean(lambda result: (pick(result) or {}).get(cost))

    return [number(mean(cost), form) for cost, form in COSTS.items()]


def ledger_table(groups: list[Group]) -> Table:
    def row(group: Group, hop: str) -> list[str]:
        costs = _costs(group, lambda result: result["link"][hop])
        setting = describe_hop(group.first.settings.hops[hop])
        return [group.name, hop, setting, group.snr_db(hop), *costs]

    columns = ["run", "hop", "setting", "median SNR dB", "values", "bits", "airtime s", "energy J"]
    rows = [row(group, hop) for group in groups for hop in HOPS]
    return Table("ledger", "What crossed the link in training", columns, rows, appendix=True)


def delivery_table(groups: list[Group]) -> Table | None:
    known = [group for group in groups if group.first.result["delivery"]]
    rows = [[group.name, *_costs(group, lambda result: result["delivery"])] for group in known]
    title = "Not counted above: delivering the final model to the clients, error-free"
    columns = ["run", "values", "bits", "airtime s", "energy J"]
    return Table("delivery", title, columns, rows, appendix=True) if rows else None


def time_table(groups: list[Group]) -> Table | None:
    groups = [group for group in groups if group.first.result["clock_s"] is not None]
    given = [group.first.settings for group in groups]
    columns = {"clock s": "clock_s", "energy J": "energy_j"}
    if any(settings.deadline_s for settings in given):
        columns["late replies"] = "late_replies"
    if has_target := any(settings.target_accuracy for settings in given):
        columns |= {"s to target": "clock_s_to_target", "bits to target": "bits_to_target"}
        columns["J to target"] = "energy_j_to_target"

    def row(group: Group) -> list[Any]:
        figures = [with_interval(group.of_all_seeds(key), ".3g") for key in columns.values()]
        reached = f"{len(group.values(lambda r: r['clock_s_to_target']))} of {len(group.runs)}"
        return [*group.labels.values(), *figures, *[reached] * has_target]

    if not groups:
        return None
    heads = [*groups[0].labels, *columns, *["seeds that got there"] * has_target]
    note = "Energy is that of sending and of computing."
    note += " The target is met at the first validation score that reaches it." * has_target
    matters = has_target or any(s.deadline_s or s.budget_s for s in given)
    rows = list(map(row, groups))
    return Table("time", "Simulated time and energy", heads, rows, note, appendix=not matters)


def client_table(groups: list[Group]) -> Table | None:
    if not (groups := [group for group in groups if group.of_all_seeds("accuracy_worst_client")]):
        return None

    def row(group: Group) -> list[Any]:
        keys = "accuracy_mean_client", "accuracy_worst_client", "accuracy_spread"
        unscored = group.mean(lambda result: result["clients_unscored"]) or 0
        frames = sum(map(sum, group.first.result["confusion"]))
        each = frames / (group.first.settings.clients - unscored)
        figures = [with_interval(group.of_all_seeds(key)) for key in keys]
        return [*group.labels.values(), *figures, number(each, ",.0f"), number(unscored, ",.0f")]

    columns = [*groups[0].labels, "mean %", "worst %", "spread", "frames each", "without a score"]
    note = "Spread is the standard deviation. With few frames each, chance makes much of both."
    given = [group.first.settings for group in groups]
    alike = all(s.data.partition == "iid" and not s.receivers.differ for s in given)
    title = "Clients, each on test frames like its own"
    return Table("clients", title, columns, list(map(row, groups)), note, appendix=alike)


def difference_table(groups: list[Group]) -> Table | None:
    """Each pair of methods under the same conditions, paired by seed."""
    alike: dict[tuple, list[Group]] = {}
    for group in groups:
        conditions = tuple(value for key, value in group.labels.items() if key != "method")
        alike.setdefault(conditions, []).append(group)
    rows = []
    for conditions, members in alike.items():
        for a, b in itertools.combinations(members, 2):
            keys, seeds = ("accuracy", "accuracy_over_link"), len(a.runs.keys() & b.runs.keys())
            gaps = [with_interval(a.gaps_to(b, key), "+.1f") for key in keys]
            rows.append([f"{a.labels['method']} − {b.labels['method']}", *conditions, *gaps, seeds])
    columns = ["methods", *list(groups[0].labels)[1:], "accuracy", "over link", "seeds"]
    title = "Differences in points, paired by seed"
    return Table("differences", title, columns, rows) if rows else None

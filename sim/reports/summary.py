"""A study's cells, grouped over seeds, as tables."""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from flower_amc.link.kinds import DIGITAL_KINDS
from flower_amc.settings import HOPS, Hop
from flower_amc.settings.sources import flatten
from sim.reports.spread import NOTES, with_interval
from sim.reports.table import Number, Table, number
from sim.runs.folder import Run, link_total
from sim.studies.folder import Study

COSTS = {"values": ",.0f", "bits": ",.0f", "seconds": ".3g", "joules": ".3g"}


def name_of(labels: dict[str, Any]) -> str:
    named = ("method", "case", "scheme", "folder")
    parts = (str(v) if k in named else f"{k}={v}" for k, v in labels.items() if v is not None)
    return ", ".join(dict.fromkeys(parts))  # a case may be named after its method


@dataclass(frozen=True)
class Group:
    """Finished cells that differ in their seed alone."""

    labels: dict[str, Any]
    runs: dict[int, Run]
    rows: list[dict[str, Any]] = field(default_factory=list)  # theirs of results.csv
    tuned: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return name_of(self.labels)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return flatten(self.first.settings.as_dict())

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))

    def values(self, pick: Callable[[dict[str, Any]], float | None]) -> list[float]:
        return [v for v in (pick(run.result) for run in self.runs.values()) if v is not None]

    def mean(self, pick: Callable[[dict[str, Any]], float | None]) -> float | None:
        return statistics.fmean(values) if (values := self.values(pick)) else None

    def of_all_seeds(self, key: str) -> list[float]:
        """Nothing if one lacks it: the mean of the lucky ones would flatter."""
        values = self.values(lambda result: result[key])
        return values if len(values) == len(self.runs) else []

    def total(self, cost: str) -> float | None:
        """Over all hops, as the mean over seeds."""
        return self.mean(lambda result: link_total(result, cost))

    def snr_db(self, hop: str) -> str:
        """That of the median value. Format 1 has only that of all values together."""
        median, overall = (
            self.mean(lambda r, key=key: r["link"][hop][key])  # type: ignore[misc]
            for key in ("median_snr_db", "snr_db")
        )
        if median is None and overall is not None:
            return Number(f"({overall:.1f})", None)
        return number(median)


def groups_of(study: Study) -> list[Group]:
    groups: dict[str, Group] = {}
    for cell, row in zip(study.cells, study.rows, strict=True):
        if cell.name in study.runs and not cell.is_trial:
            labels = {key: value for key, value in cell.labels.items() if key != "seed"}
            group = groups.setdefault(repr(labels), Group(labels, {}, [], cell.tuned))
            group.rows.append(row)
            group.runs[cell.settings.seed] = study.runs[cell.name]
    return list(groups.values())


def sends_analog(hop: Hop) -> bool:
    return hop.kind not in (*DIGITAL_KINDS, "ideal")


def describe_hop(hop: Hop) -> str:
    parts = [
        "ideal"
        if hop.kind == "ideal"
        else f"{hop.kind.rpartition(':')[2]} {hop.reference_snr_db:.4g} dB"
    ]
    if hop.kind in DIGITAL_KINDS:
        parts += [f"{hop.bits} bits", *["instant rate"] * (hop.rate == "instant")]
    elif hop.kind != "ideal":
        parts += [f"{hop.power} power", *["equalised"] * hop.equalise]
        parts += [f"×{hop.spread}"] * (hop.spread > 1)
    if hop.kind != "ideal":
        parts += ["fading" if hop.fading == "rayleigh" else hop.fading] * (hop.fading != "none")
        parts += [f"for {hop.coherence_s:g} s"] if hop.coherence_s and hop.fading != "none" else []
        parts += [f"{hop.antennas} antennas"] * (hop.antennas > 1)
        parts += ["distances vary"] * bool(hop.client_distances_m)
    if hop.codec != "none":
        share = f" {100 * hop.keep:g} %" * (hop.codec in ("topk", "randk"))
        parts.append(hop.codec.rpartition(":")[2] + share)
    parts += ["error feedback"] * hop.error_feedback
    return ", ".join([*parts, *(f"{key}={value}" for key, value in hop.options.items())])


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
            with_interval(group.values(lambda r: r["accuracy_over_link"])),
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
            pairs = [
                (a.runs[seed].result, b.runs[seed].result) for seed in a.runs if seed in b.runs
            ]
            gaps = [
                with_interval(
                    (x[key] - y[key] for x, y in pairs if None not in (x[key], y[key])), "+.1f"
                )
                for key in ("accuracy", "accuracy_over_link")
            ]
            rows.append(
                [f"{a.labels['method']} − {b.labels['method']}", *conditions, *gaps, len(pairs)]
            )
    columns = ["methods", *list(groups[0].labels)[1:], "accuracy", "over link", "seeds"]
    title = "Differences in points, paired by seed"
    return Table("differences", title, columns, rows) if rows else None


# What a comparison may hold equal, by the beginnings of its keys.
_CONDITIONS = {
    "the frames and their partition": ("data.", "receivers.", "clients", "seed", "dropout"),
    "the model and its initial weights": ("model.", "seed", "precision"),
    "the optimiser": ("optimizer", "lr", "momentum", "weight-decay", "batch-size"),
    "each hop's setting": (*(f"{hop}." for hop in HOPS), "cell."),
    "the devices and who is waited for": ("devices.", "server.", "selection", "deadline-s"),
    "batches a round": ("local-steps",),
    "the BatchNorm rule": ("recalibrate",),
}


def held_equal(groups: list[Group]) -> str:
    settings = {group.name: group.settings for group in groups}
    same, different = [], []
    for condition, starts in _CONDITIONS.items():
        keys = sorted({key for own in settings.values() for key in own if key.startswith(starts)})
        varied = [key for key in keys if len({repr(own.get(key)) for own in settings.values()}) > 1]
        if not varied:
            same.append(condition)
        for key in varied:
            each = ", ".join(
                f"{name} {str(own.get(key)).lower()}" for name, own in settings.items()
            )
            different.append(f"{condition} ({key}: {each})")
    steps = sorted({run.result["steps"] for group in groups for run in group.runs.values()})
    runs = [run for group in groups for run in group.runs.values()]
    budgets = {run.settings.budget_s for run in runs}
    if len(budgets) == 1 and (budget := budgets.pop()):
        used = sorted(run.result["clock_s"] for run in runs)
        same.append(f"a budget of {budget:g} s, of which they used {used[0]:.3g} to {used[-1]:.3g}")
    if len(steps) == 1:
        same.append(f"{steps[0]:,} training batches")
    else:
        different.append(f"training batches ({steps[0]:,} to {steps[-1]:,})")
    return (
        f"Held equal: {'; '.join(same)}. Not equal: {'; '.join([*different, 'traffic and power'])}."
    )

"""A study's cells, grouped over seeds, as tables."""

import itertools
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from flower_amc.metrics.intervals import mean_interval
from flower_amc.settings import HOPS, Hop
from sim.reports.table import MISSING, Table, number
from sim.runs.folder import Run
from sim.studies.folder import Study


@dataclass(frozen=True)
class Group:
    """Finished cells that differ in their seed alone."""

    labels: dict[str, Any]
    runs: dict[int, Run]

    @property
    def name(self) -> str:
        named = ("method", "case", "scheme")
        return ", ".join(str(v) if k in named else f"{k}={v}" for k, v in self.labels.items())

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))

    def values(self, pick: Callable[[dict[str, Any]], float | None]) -> list[float]:
        return [v for v in (pick(run.result) for run in self.runs.values()) if v is not None]

    def mean(self, pick: Callable[[dict[str, Any]], float | None]) -> float | None:
        return statistics.fmean(values) if (values := self.values(pick)) else None


def groups_of(study: Study) -> list[Group]:
    groups: dict[str, Group] = {}
    for cell in study.cells:
        if cell.name in study.runs:
            labels = {key: value for key, value in cell.labels.items() if key != "seed"}
            group = groups.setdefault(repr(labels), Group(labels, {}))
            group.runs[cell.settings.seed] = study.runs[cell.name]
    return list(groups.values())


def total(result: dict[str, Any], key: str) -> float:
    return sum(result["link"][hop][key] or 0 for hop in HOPS)


def with_interval(values: Iterable[float], form: str = ".1f") -> str:
    if not (values := list(values)):
        return MISSING
    mean, half_width = mean_interval(values)
    return format(mean, form) + ("" if half_width is None else f" ± {half_width:.1f}")


def describe_hop(hop: Hop) -> str:
    if hop.kind == "ideal":
        return "ideal"
    parts = [f"{hop.kind.rpartition(':')[2]} {hop.snr_db:g} dB"]
    if hop.kind == "digital":
        parts.append(f"{hop.bits} bits")
    else:
        parts += [f"{hop.power} power", *["equalised"] * hop.equalise]
        parts += [f"×{hop.spread}"] * (hop.spread > 1)
    parts += ["fading"] * (hop.fading != "none") + ["distances vary"] * bool(hop.client_distances_m)
    return ", ".join(parts)


def accuracy_table(groups: list[Group]) -> Table:
    seeded = any(len(group.runs) > 1 for group in groups)
    rows = [
        [
            *group.labels.values(),
            with_interval(group.values(lambda r: r["accuracy"])),
            with_interval(group.values(lambda r: r["accuracy_over_link"])),
            number(group.mean(lambda r: r["ceiling"])),
            number(group.mean(lambda r: r["steps"]), ",.0f"),
            number(group.mean(lambda r: total(r, "values")), ",.0f"),
            number(group.mean(lambda r: total(r, "seconds")), ".3g"),
            *[len(group.runs)] * seeded,
        ]
        for group in groups
    ]
    columns = ["accuracy %", "over link %", "ceiling %", "batches", "values sent", "airtime s"]
    note = "Means over seeds with 95 % Student-t intervals. Diverged seeds count." * seeded
    columns = [*groups[0].labels, *columns, *["seeds"] * seeded]
    return Table("accuracy", "Accuracy on the test frames", columns, rows, note)


def ledger_table(groups: list[Group]) -> Table:
    forms = {"values": ",.0f", "snr_db": ".1f", "seconds": ".3g", "joules": ".3g"}

    def figure(group: Group, hop: str, key: str) -> str:
        return number(group.mean(lambda r: r["link"][hop][key]), forms[key])

    rows = [
        [group.name, hop, describe_hop(group.first.settings.hops[hop])]
        + [figure(group, hop, key) for key in forms]
        for group in groups
        for hop in HOPS
    ]
    columns = ["run", "hop", "setting", "values", "achieved SNR dB", "airtime s", "energy J"]
    return Table("ledger", "What crossed the link in training", columns, rows)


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


def held_equal(groups: list[Group]) -> str:
    steps = sorted({run.result["steps"] for group in groups for run in group.runs.values()})
    same = (
        "Held equal: the frames and their partition, initial weights, optimiser, each hop's setting"
    )
    if len(steps) == 1:
        return f"{same}, and {steps[0]:,} training batches. Not equal: rounds, traffic and power."
    return (
        f"{same}. Not equal: training batches ({steps[0]:,} to {steps[-1]:,}), traffic and power."
    )


def tables_of(study: Study, groups: list[Group]) -> list[Table]:
    if not groups:
        return []
    differences = difference_table(groups) if study.kind == "sweep" else None
    return [accuracy_table(groups), *([differences] if differences else []), ledger_table(groups)]

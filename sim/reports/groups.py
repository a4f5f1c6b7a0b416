"""A study's finished cells, grouped over seeds."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from flower_amc.settings.sources import flatten
from sim.reports.table import Number, number
from sim.runs.folder import Run, link_total
from sim.studies.folder import Study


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

    def gaps_to(self, other: "Group", key: str) -> list[float]:
        """Its figure less the other's, for each seed in which both have it."""
        both = [seed for seed in self.runs if seed in other.runs]
        pairs = [(self.runs[seed].result[key], other.runs[seed].result[key]) for seed in both]
        return [own - others for own, others in pairs if None not in (own, others)]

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
            labels = cell.conditions
            group = groups.setdefault(repr(labels), Group(labels, {}, [], cell.tuned))
            group.rows.append(row)
            group.runs[cell.settings.seed] = study.runs[cell.name]
    return list(groups.values())

"""From base settings and the keys to vary, to the cells of a study."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flower_amc.errors import InputError
from flower_amc.settings import Section, Settings, setting
from flower_amc.settings.sources import Flat, anchor_paths, build, canonical, flatten, merge
from sim.catalog.methods import complete, find_method
from sim.catalog.options import declared_options
from sim.studies.idle_keys import require_effect
from sim.system.files import slug

MOST_CELLS = 10_000


class SweepTable(Section):
    """The [sweep] table of a study file."""

    seeds: int = setting(1, "seeds a cell, counting up from `seed`", ge=1, le=MOST_CELLS)
    over: dict[str, Any] = setting({}, "for each key, its values")
    cases: dict[str, dict[str, Any]] = setting({}, "named sets of changes: one more axis")


@dataclass(frozen=True)
class Cell:
    name: str  # of its folder
    labels: dict[str, Any]  # what sets it apart
    settings: Settings
    tuned: dict[str, Any] = field(default_factory=dict)  # the values that `tune` tries, or chose
    is_trial: bool = False  # of `tune`'s search: it counts by its validation frames alone

    @property
    def conditions(self) -> dict[str, Any]:
        """The labels that it shares with its other seeds."""
        return {key: value for key, value in self.labels.items() if key != "seed"}


class Plan(Section):
    """What a study was asked for. It is stored, so that seeds and values can be added."""

    base: Flat
    table: SweepTable
    changes: Flat
    cores: int | None = None
    trial_seeds: int = 0  # of `tune`
    first_changes: Flat | None = None

    def planned(self, seeds: int | None = None) -> list[tuple[Flat, Flat]]:
        """Each cell's labels and keys, with another number of seeds if given."""
        table = self.table.model_copy(update={"seeds": seeds or self.table.seeds})
        return planned_cells(self.base, table, self.changes)

    def at_first(self) -> "Plan":
        """Before it was made longer."""
        first = self.first_changes
        return self if first is None else self.model_copy(update={"changes": first})

    def anchored(self) -> "Plan":
        """With its values' paths absolute. Its first cells are labelled as they were typed."""
        over = anchor_paths(self.table.over, Path.cwd())
        return self.model_copy(update={"table": self.table.model_copy(update={"over": over})})


def require_few_cells(count: int) -> None:
    if count > MOST_CELLS:
        raise InputError(f"A study holds at most {MOST_CELLS:,} cells.")


def as_label(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def combinations(over: Mapping[str, Any]) -> list[Flat]:
    axes = {key: v if isinstance(v, list | tuple) else [v] for key, v in flatten(over).items()}
    for key, values in axes.items():
        if not values or any(value in values[:at] for at, value in enumerate(values[:MOST_CELLS])):
            raise InputError(f"'{key}' needs a list of different values.")
    require_few_cells(math.prod(map(len, axes.values())))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def each_seed(keys: Flat, seeds: int) -> list[Flat]:
    first = Settings.checked({"seed": keys.get("seed", 0)}).seed
    return [keys | {"seed": first + n} for n in range(seeds)]


def planned_cells(base: Flat, table: SweepTable, changes: Flat) -> list[tuple[Flat, Flat]]:
    """Each cell's labels and keys: every case, with every combination, with every seed.

    `changes` are the command line's, and count as one source with the varied keys.
    """
    if table.seeds > 1 and "seed" in map(canonical, table.over):
        raise InputError("Vary the seed with --seeds or with --over, not both.")
    varied = combinations(table.over)
    require_few_cells(len(varied) * table.seeds * max(1, len(table.cases)))
    planned = []
    for (case, own), values in itertools.product((table.cases or {"": {}}).items(), varied):
        keys = merge(base, own, changes | values)
        wanted, present = keys.get("clients-per-round"), values.get("clients")
        if isinstance(wanted, int) and isinstance(present, int):
            keys["clients-per-round"] = min(wanted, present)
        labels = ({"case": case} if table.cases else {}) | {
            k: as_label(v) for k, v in values.items()
        }
        planned += [(labels, seeded) for seeded in each_seed(keys, table.seeds)]
    return planned


def _method_label(name: str, all_names: set[str]) -> str:
    """A plug-in goes by its class's name, unless another has the same."""
    short = name.rpartition(":")[2]
    return short if sum(other.rpartition(":")[2] == short for other in all_names) == 1 else name


def make_cells(planned: Sequence[tuple[Flat, Flat]], cores: int | None) -> list[Cell]:
    """Check every cell. A plug-in's key goes to the cells that have it, and one must."""
    given = [build(keys) for _, keys in planned]
    takes = {name: find_method(name).option_keys() for name in {s.method for s in given}}
    taken = {key for keys in takes.values() for key in keys}
    options = {key for settings in given for key in declared_options(settings)}
    several_seeds = len({settings.seed for settings in given}) > 1
    cells: dict[str, Cell] = {}
    for (varied, _), settings in zip(planned, given, strict=True):
        own = {
            k: v
            for k, v in settings.strategy.items()
            if k in takes[settings.method] or k not in taken
        }
        settings = complete(settings.model_copy(update={"strategy": own}), cores, options)
        method = _method_label(settings.method, set(takes))
        rest = {key: value for key, value in varied.items() if key not in ("method", "seed")}
        parts = [
            slug(method),
            *(slug(v if k == "case" else f"{k}={slug(str(v))}") for k, v in rest.items()),
        ]
        name = "_".join(parts)[:100] + (f"_seed={settings.seed}" if several_seeds else "")
        name += f"_{len(cells)}" if name.casefold() in cells else ""
        labels = {"method": method, **rest, "seed": settings.seed}
        cells[name.casefold()] = Cell(name, labels, settings)
    found = list(cells.values())
    keys = dict.fromkeys(key for varied, _ in planned for key in varied)
    several = [key for key in keys if len({repr(varied.get(key)) for varied, _ in planned}) > 1]
    require_effect(several, [cell.settings for cell in found])
    return found

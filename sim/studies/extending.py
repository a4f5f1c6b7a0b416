"""More seeds, values or steps for a study, with nothing done again."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flower_amc.errors import InputError
from flower_amc.settings.sources import Flat, anchor_paths, build
from sim.runs.longer import LENGTHS, for_longer, how_it_goes_on, lengthened, reopen, scored_like
from sim.runs.trust import require_trust, trust_own
from sim.studies import tuning
from sim.studies.cells import Cell, Plan, SweepTable, make_cells
from sim.studies.folder import Study
from sim.studies.going_on import require_same_data


def _identity(cell: Cell) -> tuple:
    """But for what the machine or a longer run has settled."""
    settled = {"threads", "filled_in"}
    settled |= set() if "eval-every" in cell.labels | cell.tuned else {"eval_every"}
    return cell.labels.get("case"), cell.settings.model_dump_json(exclude=settled)


def _wider_plan(study: Study, seeds: int | None, over: Flat) -> Plan:
    if not (plan := study.plan):
        raise InputError(f"{study.path} does not say what it was planned as: start a new sweep.")
    if seeds is not None and seeds < plan.table.seeds:
        raise InputError(f"It has {plan.table.seeds} seeds already. --seeds is their new total.")
    axes = dict(plan.table.over)
    for key, values in anchor_paths(over, Path.cwd()).items():
        if key not in axes and key != "method":
            raise InputError(f"This study varies {', '.join(axes) or 'nothing'}, not {key}.")
        had = axes.get(key) or [study.cells[0].settings.method]
        had, values = (each if isinstance(each, list | tuple) else [each] for each in (had, values))
        axes[key] = [*had, *(value for value in values if value not in had)]
    table = SweepTable.checked(
        dict(plan.table) | {"seeds": seeds or plan.table.seeds, "over": axes}
    )
    return plan.model_copy(update={"table": table, "cores": study.cells[0].settings.threads.server})


def _require_trusted_plan(study: Study) -> None:
    """Planning loads what it names, whether or not a stored cell does."""
    assert study.plan
    for _, keys in study.plan.planned(seeds=1) + study.plan.at_first().planned(seeds=1):
        settings = build(keys)
        require_trust([*settings.plugin_names, settings.replaced_method or "split"], study.path)


def _cells_of(plan: Plan) -> list[Cell]:
    """Scored as often as those that were made longer, or times to a target would be unequal."""
    cells = make_cells(plan.planned(), plan.cores)
    if plan.first_changes is None:
        return cells
    at_first = plan.at_first().planned()
    return [
        cell
        if cell == first
        else replace(cell, settings=scored_like(first.settings, cell.settings))
        for cell, first in zip(cells, make_cells(at_first, plan.cores), strict=True)
    ]


def widened(study: Study, seeds: int | None, over: Flat) -> Study:
    """Its cells stay as they are, and the new ones are as a sweep of them all would have them."""
    plan = _wider_plan(study, seeds, over)
    for cell in study.cells:  # the project may have moved
        study.folder(cell).origin().hand_over_plugins(cell.settings.plugin_names, as_run=False)
    _require_trusted_plan(study)
    asked = tuning.trials(plan) if study.kind == "tune" else _cells_of(plan)
    finals = [cell for cell in study.cells if study.kind == "tune" and not cell.is_trial]
    stored: dict[tuple, list[Cell]] = {}  # a key that a method lacks leaves its cells alike
    for cell in study.cells[: len(study.cells) - len(finals)]:
        stored.setdefault(_identity(cell), []).append(cell)
    names, cells = {entry.name.casefold() for entry in study.path.iterdir()}, []
    names |= {cell.name.casefold() for cell in study.cells}
    for cell in asked:
        if alike := stored.get(_identity(cell)):
            cells.append(replace(alike.pop(0), labels=cell.labels, tuned=cell.tuned))
            continue
        name = cell.name
        while name.casefold() in names:
            name += "_"
        names.add(name.casefold())
        cells.append(replace(cell, name=name))
    if left := [cell for alike in stored.values() for cell in alike]:
        raise InputError(
            f"{left[0].name} would now have other settings, as a default or "
            "a plug-in's key has changed. Start a new sweep."
        )
    trust_own(name for cell in cells for name in cell.settings.plugin_names)
    kind = "sweep" if study.kind == "compare" and plan.table.seeds > 1 else study.kind
    return Study(study.path, kind, cells + finals, plan)


def made_longer(study: Study, lengths: Mapping[str, Any], say: Callable[[str], None]) -> Study:
    """No cell is touched unless all can go on."""
    if study.kind == "tune":
        raise InputError("The best settings depend on the length: tune anew for another.")
    if varied := set(LENGTHS) & {key for cell in study.cells for key in cell.labels}:
        raise InputError(f"This study varies {min(varied)}: add a value with --over.")
    cells = [
        replace(c, settings=lengthened(study.folder(c), c.settings, lengths)) for c in study.cells
    ]
    changed = [cell for cell, before in zip(cells, study.cells, strict=True) if cell != before]
    require_same_data(study, changed)
    say(how_it_goes_on([bool(for_longer(study.folder(c), c.settings)["state"]) for c in changed]))
    for cell in changed:
        reopen(study.folder(cell), cell.settings)
    plan = study.plan
    if plan:
        others = {key: value for key, value in plan.changes.items() if key not in LENGTHS}
        kept = {"steps": cells[0].settings.steps} if "steps" in plan.changes else {}
        changes, first = others | kept | dict(lengths), plan.at_first().changes
        plan = plan.model_copy(update={"changes": changes, "first_changes": first})
    return Study(study.path, study.kind, cells, plan)

"""`tune`: trials of every value, judged on validation frames, and then the best on fresh seeds."""

import statistics
from dataclasses import dataclass, replace
from typing import Any

from flower_amc.errors import InputError, RunError
from flower_amc.settings.sources import canonical
from sim.studies.cells import MOST_CELLS, Cell, Plan, make_cells
from sim.studies.folder import Study
from sim.studies.going_on import but_for_the_seed
from sim.studies.idle_keys import idle_keys

FRESH_SEEDS = 3


def _has_effect(key: str, cell: Cell) -> bool:
    if key.startswith("strategy."):
        return key.removeprefix("strategy.") in cell.settings.strategy
    return key not in idle_keys(cell.settings)


def trials(plan: Plan) -> list[Cell]:
    """A method tries only the keys that it has."""
    tuned = [key for key in map(canonical, plan.table.over) if key != "method"]
    if not tuned or "seed" in tuned:
        raise InputError("tune needs settings to try, but not the seed: --over lr=0.001,0.01,0.1")
    if not 1 <= plan.trial_seeds <= MOST_CELLS:
        raise InputError(f"trial_seeds must be from 1 to {MOST_CELLS:,}.")
    found: dict[Any, Cell] = {}
    for cell in make_cells(plan.planned(plan.trial_seeds), plan.cores):
        values = {key: cell.labels[key] for key in tuned if _has_effect(key, cell)}
        labels = {key: value for key, value in cell.labels.items() if key not in tuned}
        trial = Cell(f"trial_{cell.name}", labels, cell.settings, values, is_trial=True)
        found.setdefault(repr((labels, values)), trial)
    return list(found.values())


@dataclass(frozen=True)
class Candidate:
    cells: list[Cell]  # a seed each
    validation_accuracy: float | None  # their mean, if all have finished

    @property
    def tuned(self) -> dict[str, Any]:
        return self.cells[0].tuned


@dataclass(frozen=True)
class Search:
    """Of one method, in one case."""

    labels: dict[str, Any]
    candidates: list[Candidate]

    @property
    def best(self) -> Candidate | None:
        """Of equals, the first."""
        scored = [each for each in self.candidates if each.validation_accuracy is not None]
        return max(scored, key=lambda each: each.validation_accuracy or 0, default=None)

    def edges(self) -> dict[str, str]:
        """The numeric keys whose best value is the "lowest" or the "highest" that was tried."""
        found: dict[str, str] = {}
        for key, value in self.best.tuned.items() if self.best else ():
            tried = {each.tuned[key] for each in self.candidates if key in each.tuned}
            if len(tried) > 1 and all(type(each) in (int, float) for each in tried):
                edge = {min(tried): "lowest", max(tried): "highest"}.get(value)
                found |= {key: edge} if edge and (value or edge == "highest") else {}
        return found


def searches(study: Study) -> list[Search]:
    alike: dict[str, list[Cell]] = {}
    for cell in study.cells:
        if cell.is_trial:
            alike.setdefault(but_for_the_seed(cell), []).append(cell)
    found: dict[str, Search] = {}
    for cells in alike.values():
        runs = [study.runs[cell.name] for cell in cells if cell.name in study.runs]
        scores = [run.result["validation_accuracy"] for run in runs]
        mean = statistics.fmean(scores) if len(runs) == len(cells) else None
        labels = cells[0].conditions
        found.setdefault(repr(labels), Search(labels, [])).candidates.append(Candidate(cells, mean))
    return list(found.values())


def with_the_best(study: Study) -> Study:
    """With a cell for each fresh seed of each best trial. Those of an earlier best drop out."""
    assert study.plan
    cells = [cell for cell in study.cells if cell.is_trial]
    first_seed = max(cell.settings.seed for cell in cells) + 1
    if not (bests := [search.best.cells[0] for search in searches(study) if search.best]):
        raise RunError(f"Every trial failed: {next(iter(study.failures.values()))}")
    for best in bests:
        stem = best.name.removeprefix("trial_").replace(f"_seed={best.settings.seed}", "")
        for seed in range(first_seed, first_seed + study.plan.table.seeds):
            settings = best.settings.model_copy(update={"seed": seed})
            cells.append(
                Cell(f"{stem}_seed={seed}", best.labels | {"seed": seed}, settings, best.tuned)
            )
    return replace(study, cells=cells)

"""Score a trained model on other links and data."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from flower_amc.data.loading import LatestDataset
from flower_amc.metrics.scoring import tally_models
from flower_amc.threads import computing
from sim.runs.folder import Run
from sim.studies.cells import combinations
from sim.studies.idle_keys import require_effect
from sim.trained.conditions import as_clients_have, changed, unseen_data
from sim.trained.model import load_method, load_model, personal_models


def evaluate(run: Run, over: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A row for each combination of `over`, scored on test frames."""
    (model, blueprint), trained = load_model(run, with_link=True), load_method(run)
    owners, model_of = personal_models(run, model)
    conditions = [(keys, changed(blueprint.settings, keys)) for keys in combinations(over)]
    varied = [
        key for key in conditions[0][0] if len({repr(keys[key]) for keys, _ in conditions}) > 1
    ]
    require_effect([key for key in varied if key.startswith("data.")], [s for _, s in conditions])
    latest, rows = LatestDataset(), []
    for keys, settings in conditions:
        unseen = latest.of(settings, partial(unseen_data, run))
        dataset = as_clients_have(run, unseen, settings, bool(owners))
        there = replace(blueprint, settings=settings)
        with computing(settings.threads.server or 1):
            score = tally_models(model_of, owners, dataset.test, there, trained)
        rows.append(
            {
                **keys,
                "accuracy": score.accuracy,
                "accuracy_over_link": score.accuracy_over_link,
                "not_scored_over_link": score.not_scored_over_link,
                "ceiling": dataset.ceiling if settings.data.classes == blueprint.classes else None,
                "frames": sum(map(sum, score.confusion)),
                "models": len(owners or [0]),
            }
        )
    return rows

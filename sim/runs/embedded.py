"""`Method.start`: the one loop, in someone's own ServerApp."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from flwr.app import ArrayRecord, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result

from flower_amc.channel.arrays import tensors_of
from flower_amc.data import load_dataset
from flower_amc.errors import InputError
from flower_amc.models import Blueprint, weights_of
from flower_amc.models.weights import named_like
from flower_amc.run_state import own_run_state, run_state
from flower_amc.settings import Settings, load_settings
from flower_amc.settings.sources import read_source
from flower_amc.strategy import Method
from sim.runs import formats
from sim.runs.job import prepare
from sim.runs.loop import Loop, running
from sim.runs.roll_call import settings_on

EvaluateFn = Callable[[int, ArrayRecord], MetricRecord | None]

_NEVER_SECONDS = 1e12  # there is no folder to resume from


def blueprint(
    source: str | Path | Settings = "quick", changes: Mapping[str, Any] | None = None, **keys: Any
) -> Blueprint:
    """What a method is built from. Its `build()` gives the model, with the seed's weights."""
    run_state().cache.clear()  # it outlives this call, so it has no state of its own
    settings = load_settings(source, changes, **keys)
    dataset = load_dataset(settings)
    return Blueprint(settings, dataset.classes, dataset.frame_length)


def _starting_from(arrays: ArrayRecord, seeded: Blueprint) -> Blueprint:
    if not arrays:
        return seeded
    state, given = seeded.build().cpu().state_dict(), tensors_of(arrays)
    own = weights_of(state)
    try:
        first = weights_of(named_like(state if len(given) == len(state) else own, given))
    except ValueError as error:
        raise InputError(f"initial_arrays {error}.") from error
    is_same = all(torch.equal(first[name], tensor) for name, tensor in own.items())
    return seeded if is_same else replace(seeded, first_weights=first)


def _arrays(model: torch.nn.Module) -> ArrayRecord:
    return ArrayRecord({name: each.contiguous() for name, each in model.state_dict().items()})


def _metrics(values: Mapping[str, Any]) -> MetricRecord:
    return MetricRecord({name: value for name, value in values.items() if value is not None})


@own_run_state()
def start(
    method: Method,
    grid: Grid,
    initial_arrays: ArrayRecord,
    changes: Mapping[str, Any],
    timeout: float,
    evaluate_fn: EvaluateFn | None,
) -> Result:
    def begin_afresh(seeded: Blueprint) -> Method:
        type(method).__init__(method, _starting_from(initial_arrays, seeded))
        return method

    def evaluate(number: int, model: torch.nn.Module) -> None:
        if evaluate_fn and (metrics := evaluate_fn(number, _arrays(model))) is not None:
            result.evaluate_metrics_serverapp[number] = metrics

    def after_round(*progress: Any) -> None:
        for row in loop.at.history[len(result.train_metrics_clientapp) :]:
            scores = {key: row[key] for key in ("accuracy", "accuracy_over_link")}
            rest = {k: v for k, v in row.items() if k not in (*scores, "round", "loss")}
            result.train_metrics_clientapp[row["round"]] = _metrics(
                {"train_loss": row["loss"]} | rest
            )
            result.evaluate_metrics_clientapp[row["round"]] = _metrics(scores)
            evaluate(row["round"], loop.scorer.model.module)

    if len(inspect.signature(type(method)).parameters) > 1:  # scoring builds it anew, as does this
        raise InputError(
            f"{type(method).__name__} may take a blueprint alone: declare the rest as Options."
        )
    own = {"method": type(method), "checkpoint-seconds": _NEVER_SECONDS}
    own |= {"eval-every": 1} if evaluate_fn else {}
    given = {
        k: v for k, v in read_source(method.settings)[0].items() if k not in ("clients", "method")
    }
    asked = {key: value for key, value in changes.items() if key != "server-round"}
    settings, roll = settings_on(grid, [given, asked, own])
    job, result = prepare(settings, None, roll.holdings, begin_afresh), Result()
    files: dict[str, bytes] = {}
    evaluate(0, job.blueprint.build())
    with running(job.settings):
        loop = Loop(job, grid, roll, files.__setitem__)
        loop.grid.timeout = timeout
        loop.run(after_round)
    method.result, result.arrays = (
        json.loads(files[formats.RESULT]),
        _arrays(loop.scorer.model.module),
    )
    return result

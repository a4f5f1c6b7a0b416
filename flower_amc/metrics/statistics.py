"""BatchNorm statistics for each way of inference: the moments of what each layer really gets.

They are those of all holders' frames as one batch, so they do not depend on who holds which.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flower_amc.data.frames import Frames
from flower_amc.metrics.batches import evaluating, inputs_of
from flower_amc.models import Blueprint
from flower_amc.randomness import generator, seeded_globals
from flower_amc.strategy import Weights
from flower_amc.strategy.inference import Batch, Inference, NotScorable, Trained

OVER_LINK = "over-link:"  # begins the names of the statistics for that way

MOST_FRAMES = 512  # of each holder
_MOST_INPUT_VALUES = 1 << 21  # they pass through the model at once
_SETTLED = 0.01  # of a standard deviation
_MEAN, _VARIANCE = "running_mean", "running_var"
_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm

Moments = dict[str, Tensor]


def norms_of(stages: nn.Module) -> dict[str, Any]:
    """By the beginning of their tensors' names. One that stays in eval mode is frozen."""
    return {
        f"{name}.": layer
        for name, layer in stages.train().named_modules()
        if isinstance(layer, _NORMS) and layer.track_running_stats and layer.training
    }


def statistics_of(stages: nn.Module) -> Moments:
    return {
        name + kind: getattr(layer, kind).cpu().clone()
        for name, layer in norms_of(stages).items()
        for kind in (_MEAN, _VARIANCE)
    }


def by_way(statistics: Weights) -> tuple[Moments, Moments]:
    """Those at the client and those over the link, both by the model's own names."""
    sent = {k: t for k, t in statistics.items() if k.startswith(OVER_LINK)}
    rest = {k: t for k, t in statistics.items() if k not in sent}
    return rest, {k.removeprefix(OVER_LINK): t for k, t in sent.items()}


def pooled(parts: Sequence[tuple[Weights, float]]) -> Moments:
    """Of all values together, from each part's moments and its size."""
    total, found = sum(size for _, size in parts), Moments()
    for name in [name for name in parts[0][0] if name.endswith(_MEAN)]:
        other = name.removesuffix(_MEAN) + _VARIANCE
        mean: Any = sum(part[name].double() * size for part, size in parts) / total
        spread: Any = sum((part[other] + (part[name] - mean) ** 2) * size for part, size in parts)
        found |= {name: mean.float(), other: (spread / total).float()}
    return found


def _measured(stages: nn.Module, inputs: Tensor, given: Weights) -> tuple[Tensor, Moments]:
    """The outputs, and the moments at each layer. It normalises by `given`, or else by those."""
    calls: dict[str, list[tuple[Weights, float]]] = {}

    def measure(name: str, layer: Any, values: Tensor) -> None:
        keys, axes = (name + _MEAN, name + _VARIANCE), (0, *range(2, values.dim()))
        # torch.var_mean takes four times as long on maps, and batch_norm's sums lose digits.
        mean = values.mean(axes, keepdim=True)
        variance = (values - mean).square_().mean(axes)
        own = dict(zip(keys, (mean.flatten().cpu(), variance.cpu()), strict=True))
        calls.setdefault(name, []).append((own, values.numel()))
        layer.running_mean.copy_(given.get(keys[0], own[keys[0]]))
        layer.running_var.copy_(given.get(keys[1], own[keys[1]]))

    with contextlib.ExitStack() as stack:
        for name, layer in norms_of(stages).items():
            stack.enter_context(
                layer.register_forward_pre_hook(lambda at, x, name=name: measure(name, at, x[0]))
            )
        with evaluating(stages):
            outputs = stages(inputs.clone())
    return outputs, {k: t for parts in calls.values() for k, t in pooled(parts).items()}


def _sample(train: Frames, rows: np.ndarray, blueprint: Blueprint) -> np.ndarray:
    """Spread evenly over the classes and SNRs, since an error in their mix would shift a mean."""
    fitting = min(MOST_FRAMES, _MOST_INPUT_VALUES // math.prod(blueprint.input_shape))
    count = min(len(rows), max(fitting, blueprint.settings.batch_size))
    ordered = rows[np.lexsort((train.snr_db[rows], train.labels[rows]))]
    chosen = ordered[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
    return generator(blueprint.settings.seed, "statistics").permutation(chosen)


def moments(
    model: Any,
    train: Frames,
    rows: np.ndarray,
    blueprint: Blueprint,
    trained: Trained,
    client: int | None,
    given: Weights,
) -> Moments:
    """Of one holder's `rows`: sent by `client`, or a batch by each client in turn."""
    settings, rows = blueprint.settings, _sample(train, rows, blueprint)
    inputs, labels = inputs_of(train.iq[rows], blueprint), torch.tensor(train.labels[rows])
    cut, (at_client, over_link) = trained.cut if trained.crossings else 0, by_way(given)
    with seeded_globals(settings.seed, "statistics"):
        lower, found = _measured(model[:cut], inputs, at_client)
        if not norms_of(model[cut:]):
            return found
        found |= _measured(model[cut:], lower, at_client)[1]
        if not trained.crossings:
            return found
        inference, received = Inference(trained, model, blueprint), []
        batches = zip(*(t.split(settings.batch_size) for t in (inputs, labels, lower)), strict=True)
        try:
            for at, batch in enumerate(batches):
                sender = at % settings.clients if client is None else client
                received.append(inference.received(Batch(*batch), sender, f"statistics/{at}"))
        except NotScorable:
            return found
        sent = _measured(model[inference.receiver], torch.cat(received), over_link)[1]
    return found | {OVER_LINK + name: tensor for name, tensor in sent.items()}


def _has_moved(before: Weights, now: Weights) -> bool:
    for name in [name for name in now if name.endswith(_MEAN)]:
        other = name.removesuffix(_MEAN) + _VARIANCE
        deviation = now[other].sqrt()
        moves = (now[name] - before[name]).abs() + (deviation - before[other].sqrt()).abs()
        if (moves > _SETTLED * deviation + 1e-6 * now[name].abs()).any():
            return True
    return False


def settled(ask: Callable[[Weights], Sequence[tuple[Weights, float]]]) -> Moments:
    """`ask(given)` gives each holder's `moments` and its number of frames.

    A layer's inputs depend on the statistics before it, so several holders are asked again with
    what they pooled. Each pass makes at least one more layer exact.
    """
    parts = ask({})
    found = pooled(parts)
    for _ in range(len(found) // 2 if len(parts) > 1 else 0):
        before, found = found, pooled(ask(found))
        if not _has_moved(before, found):
            break
    return found

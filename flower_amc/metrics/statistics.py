"""BatchNorm statistics for each way of inference: the moments of what each layer really gets.

They are those of all holders' frames as one batch, so they do not depend on who holds which.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flower_amc.data.frames import Frames
from flower_amc.gpu import in_double
from flower_amc.link import Transmission, send
from flower_amc.metrics.batches import evaluating, inputs_of
from flower_amc.models import Blueprint
from flower_amc.models.blueprint import placed
from flower_amc.models.weights import norms_of
from flower_amc.randomness import generator, seeded_globals
from flower_amc.strategy import Weights
from flower_amc.strategy.inference import Batch, Inference, NotScorable, Trained

OVER_LINK = "over-link:"  # begins the names of the statistics for that way

MOST_FRAMES = 512  # of each holder
_MOST_INPUT_VALUES = 1 << 21  # they pass through the model at once
_FRAMES_A_SENDER = 4  # where their links differ
_SETTLED = 0.01  # of a standard deviation
_MEAN, _VARIANCE = "running_mean", "running_var"

Moments = dict[str, Tensor]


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
        mean: Any = sum(in_double(part[name]) * size for part, size in parts) / total
        spread: Any = sum(
            (in_double(part[other]) + (in_double(part[name]) - mean) ** 2) * size
            for part, size in parts
        )
        found |= {name: mean.float(), other: (spread / total).float()}
    return found


def _measured(stages: nn.Module, inputs: Tensor, given: Weights) -> tuple[Tensor, Moments]:
    """The outputs, and the moments at each layer. It normalises by `given`, or else by those."""
    calls: dict[str, list[tuple[Weights, float]]] = {}

    def measure(name: str, layer: Any, arguments: tuple, keywords: dict) -> None:
        (values,) = arguments or keywords.values()
        keys, axes = (name + _MEAN, name + _VARIANCE), (0, *range(2, values.dim()))
        # torch.var_mean takes four times as long on maps, and batch_norm's sums lose digits.
        mean = values.mean(axes, keepdim=True)
        variance = (values - mean).square_().mean(axes)
        own = dict(zip(keys, (mean.flatten(), variance), strict=True))
        calls.setdefault(name, []).append((own, values.numel()))
        layer.running_mean.copy_(given.get(keys[0], own[keys[0]]))
        layer.running_var.copy_(given.get(keys[1], own[keys[1]]))

    with contextlib.ExitStack() as stack:
        for name, layer in norms_of(stages).items():
            hook = partial(measure, name)
            stack.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        with evaluating(stages):
            outputs = stages(inputs.clone())
    return outputs, {k: t for parts in calls.values() for k, t in pooled(parts).items()}


def sample_size(blueprint: Blueprint) -> int:
    fitting = min(MOST_FRAMES, _MOST_INPUT_VALUES // math.prod(blueprint.input_shape))
    return max(fitting, blueprint.settings.batch_size)


def _sample(train: Frames, rows: np.ndarray, blueprint: Blueprint) -> np.ndarray:
    """Spread evenly over the classes and SNRs, since an error in their mix would shift a mean."""
    count = min(len(rows), sample_size(blueprint))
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
        if trained.crossings:
            with contextlib.suppress(NotScorable):
                inference, batch = (
                    Inference(trained, model, blueprint),
                    Batch(inputs, labels, lower),
                )
                sent = _over_link(model, inference, batch, client, over_link)
                found |= {OVER_LINK + name: tensor for name, tensor in sent.items()}
    return found


def _over_link(
    model: Any, inference: Inference, frames: Batch, client: int | None, given: Weights
) -> Moments:
    settings, cuts, parts = inference.blueprint.settings, inference.trained.cuts, []
    differ = settings.uplink.client_distances_m or any(dict(settings.cell).values())
    size = _FRAMES_A_SENDER if differ and client is None else settings.batch_size
    for at, start in enumerate(range(0, len(frames.labels), size)):
        batch = Batch(*(tensor[start : start + size] for tensor in vars(frames).values()))
        sender = at % settings.clients if client is None else client
        parts.append(inference.received(batch, sender, f"statistics/{at}"))
    values, found = torch.cat(parts), Moments()
    for at, (start, stop) in enumerate(zip(cuts, [*cuts[1:], None], strict=True)):
        if at:  # a later crossing, as in u-split
            onward = Transmission(settings, inference.hops[at], client or 0, batch=True)
            onward = onward._replace(fade_each_frame=True, own_key=f"statistics/hop/{at}")
            values = placed(send({"x": values}, onward)[0]["x"], values.device)
        values, own = _measured(model[start:stop], values, given)
        found |= own
    return found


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

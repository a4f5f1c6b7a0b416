"""SGD and Adam with their state as named tensors, so that it can live in a Context."""

import math

import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from flower_amc.settings import Settings

_WARM_UP = 0.3  # share of a one-cycle run


def rate_factor(schedule: str, progress: float) -> float:
    """The learning rate over its peak, at `progress` from 0 to 1 through the run."""

    def falling(fraction: float) -> float:
        return (1 + math.cos(math.pi * fraction)) / 2

    if schedule == "constant":
        return 1.0
    if schedule == "cosine":
        return falling(progress)
    if progress < _WARM_UP:
        return 1 - (1 - 1 / 25) * falling(progress / _WARM_UP)
    return falling((progress - _WARM_UP) / (1 - _WARM_UP))


@torch.no_grad()
def update(
    parameters: dict[str, torch.nn.Parameter],
    state: dict[str, torch.Tensor],
    settings: Settings,
    lr: float,
) -> None:
    """One step on the parameters that have a gradient. Missing `state` starts at zero."""
    moved: dict[str, torch.Tensor] = {k: p for k, p in parameters.items() if p.grad is not None}
    gradients = [p.grad for p in moved.values() if p.grad is not None]
    if not moved:
        return

    def slots(kind: str) -> list:
        for name, parameter in moved.items():
            if f"{name}:{kind}" not in state:
                zero = torch.zeros(()) if kind == "step" else torch.zeros_like(parameter)
                state[f"{name}:{kind}"] = zero
        return [state[f"{name}:{kind}"] for name in moved]

    tensors = list(moved.values())
    shared: dict = {"lr": lr, "weight_decay": settings.weight_decay, "maximize": False}
    if settings.optimizer == "adam":
        moments: tuple[list, list, list, list] = slots("mean"), slots("square"), [], slots("step")
        shared |= {"amsgrad": False, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
        adam(tensors, gradients, *moments, foreach=True, **shared)
    else:
        buffers = slots("momentum") if settings.momentum else [None] * len(moved)
        shared |= {"momentum": settings.momentum, "dampening": 0.0, "nesterov": False}
        sgd(tensors, gradients, buffers, foreach=True, **shared)

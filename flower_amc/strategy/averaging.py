"""Arithmetic on whole sets of weights."""

import torch

from flower_amc.models.weights import is_variance
from flower_amc.strategy.payloads import Weights, peek
from flower_amc.threads import computing

# Keeps a change in a variance, which may be negative, from being taken for a variance.
_CHANGE = ":change"


class Average:
    """A running weighted mean: its memory is that of one model, however many are added."""

    def __init__(self) -> None:
        self.total: dict[str, torch.Tensor] = {}
        self.weight = 0.0

    def add(self, weights: Weights, weight: float = 1.0) -> None:
        with computing(1):  # the other cores are training the clients still to come
            for name, tensor in peek(weights).items():
                if not tensor.is_floating_point():
                    self.total[name] = tensor.cpu().clone()
                elif name in self.total:
                    self.total[name].add_(tensor.cpu(), alpha=weight)
                else:
                    self.total[name] = tensor.cpu() * weight
        self.weight += weight

    def result(self) -> dict[str, torch.Tensor]:
        return {k: t / self.weight if t.is_floating_point() else t for k, t in self.total.items()}


def changes(after: Weights, before: Weights) -> dict[str, torch.Tensor]:
    """The update that takes `before` to `after`."""
    before = peek(before)
    return {name + _CHANGE: tensor.cpu() - before[name] for name, tensor in peek(after).items()}


def changed_by(weights: Weights, update: Weights) -> dict[str, torch.Tensor]:
    update = peek(update)
    moved = {name: tensor.cpu() + update[name + _CHANGE] for name, tensor in peek(weights).items()}
    return {name: tensor.abs() if is_variance(name) else tensor for name, tensor in moved.items()}

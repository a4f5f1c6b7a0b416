"""Arithmetic on whole sets of weights."""

from contextlib import nullcontext

import torch

from flower_amc.gpu import in_double, moved
from flower_amc.models.weights import is_variance
from flower_amc.strategy.payloads import Weights, peek
from flower_amc.threads import computing

# Keeps a change in a variance, which may be negative, from being taken for a variance.
_CHANGE = ":change"
_LEAST_THREADED = 1 << 15  # elements; torch adds fewer on one thread anyway


class Average:
    """A running weighted mean: its memory is that of one model, however many are added.

    The mean of integers is a float, unless all were the same: a model's table of indices is kept.
    """

    def __init__(self) -> None:
        self.total: dict[str, torch.Tensor] = {}
        self.weight = 0.0
        self._whole: dict[str, torch.device] = {}
        self._agreed: dict[str, torch.Tensor] = {}  # integers on which all have agreed so far

    def add(self, weights: Weights, weight: float = 1.0) -> None:
        tensors = peek(weights)
        threaded = max(map(torch.numel, tensors.values()), default=0) >= _LEAST_THREADED
        # The other cores are training the clients still to come.
        with computing(1) if threaded else nullcontext():
            for name, tensor in tensors.items():
                if not (tensor.is_floating_point() or tensor.is_complex()):
                    tensor = self._counted(name, tensor)
                elif self._agreed:
                    self._agreed.pop(name, None)
                if name in self.total:
                    self.total[name].add_(moved(tensor, self.total[name].device), alpha=weight)
                else:
                    self.total[name] = tensor * weight
        self.weight += weight

    def _counted(self, name: str, integers: torch.Tensor) -> torch.Tensor:
        self._whole[name] = integers.device
        if name not in self.total:
            self._agreed[name] = integers.to(torch.int64, copy=True)
        elif name in self._agreed and not torch.equal(self._agreed[name], integers.long()):
            del self._agreed[name]
        return in_double(integers)  # so that a tie is exact

    def result(self) -> dict[str, torch.Tensor]:
        means = {name: total / self.weight for name, total in self.total.items()}
        return (
            means
            | {name: means[name].float().to(device) for name, device in self._whole.items()}
            | self._agreed
        )


def changes(after: Weights, before: Weights) -> dict[str, torch.Tensor]:
    """The update that takes `before` to `after`."""
    before = peek(before)
    return {name + _CHANGE: t - moved(before[name], t.device) for name, t in peek(after).items()}


def changed_by(weights: Weights, update: Weights) -> dict[str, torch.Tensor]:
    update = peek(update)
    sums = {k: t + moved(update[k + _CHANGE], t.device) for k, t in peek(weights).items()}
    return {name: tensor.abs() if is_variance(name) else tensor for name, tensor in sums.items()}

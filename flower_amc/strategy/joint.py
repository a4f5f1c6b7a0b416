"""BatchNorm over a batch whose frames lie with several clients, exactly as if it were one.

Layer by layer, clients give their moments and get the pooled ones. Gradients return the same way.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from flower_amc.clock.operations import Work
from flower_amc.strategy.learner import Learner


class _Unknown(Exception):
    """A layer has been reached whose pooled moments are not known yet."""


class JointPass:
    """A client's frames through a learner, as far as the pooled `moments` reach.

    Each of those is (2, channels): a mean and a variance. The passes of one step repeat each other,
    so the clock is charged for the one that is not a `replay`.
    """

    def __init__(self, learner: Learner, inputs: Tensor, moments: Sequence[Tensor], replay: bool):
        self.pooled = [each.to(learner.device, copy=True).requires_grad_() for each in moments]
        self.own: list[Tensor] = []
        self.outputs: Tensor | None = None
        with ExitStack() as stack:
            for layer in learner.batch_norms.values():
                stack.callback(layer.train)
                stack.enter_context(layer.eval().register_forward_hook(self._normalised))
            if replay:
                stack.enter_context(Work())
            try:
                learner.forward(inputs)
                self.outputs = learner.live_outputs
            except _Unknown:
                pass

    def _normalised(self, layer: Any, arguments: tuple[Tensor], plain: Tensor) -> Tensor:
        if Work.present is None:  # the pass in which the clock counts operations
            return plain
        values = arguments[0].float().movedim(1, -1)
        variance, mean = torch.var_mean(values.flatten(0, -2), 0, correction=0)
        self.own.append(torch.stack([mean, variance]))
        if len(self.own) > len(self.pooled):
            raise _Unknown
        mean, variance = self.pooled[len(self.own) - 1]
        values = (values - mean) * (variance.abs() + layer.eps).rsqrt()
        return (values * layer.weight + layer.bias if layer.affine else values).movedim(-1, 1)

    def backward(self, gradient: Tensor, at_moments: Sequence[Tensor]) -> Tensor | None:
        """Given the gradients at the outputs and at its own moments of the last layers, last first.

        Returns the one at the pooled moments of the layer before those. After the first layer
        there is none, and the learner's parameters have theirs.
        """
        assert self.outputs is not None
        pairs = zip([self.outputs, *self.own[::-1]], [gradient, *at_moments], strict=False)
        total: Any = sum((values * slope.to(values.device)).sum() for values, slope in pairs)
        if (earlier := len(self.pooled) - len(at_moments)) > 0:
            with Work():
                return torch.autograd.grad(total, self.pooled[earlier - 1])[0]
        if total.requires_grad:
            total.backward()
        return None


def pooled_moments(own: Tensor, sizes: Tensor) -> Tensor:
    """From each client's (clients, 2, channels), and the frames that they are of."""
    shares = (sizes / sizes.sum())[:, None]
    mean = (shares * own[:, 0]).sum(0)
    return torch.stack([mean, (shares * (own[:, 1] + (own[:, 0] - mean) ** 2)).sum(0)])

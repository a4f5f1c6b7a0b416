"""Some stages of the model, with their optimiser."""

from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from flower_amc.clock.operations import Meter, Work
from flower_amc.gpu import later, moved
from flower_amc.models import Blueprint, load_weights, weights_of
from flower_amc.models.bf16_guard import autocast
from flower_amc.models.blueprint import placed
from flower_amc.models.graphs import Graphed
from flower_amc.models.layouts import LaidOut, one_plain_pass
from flower_amc.models.weights import norms_of
from flower_amc.strategy.optimizers import rate_factor, update
from flower_amc.strategy.payloads import Weights, peek


class Fit(NamedTuple):
    loss: float
    gradient: torch.Tensor | None  # of the loss at the inputs; None for the first stage


def _laid_out_like(outputs: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    """As it would come from the next stage of a whole model, so that the bits are the same."""
    device = outputs.device
    return moved(gradient, device) if outputs.is_contiguous() else placed(gradient, device)


class _WithGradient(torch.autograd.Function):
    """A scalar with this gradient. `backward(gradient)` would import SymPy, for half a second."""

    @staticmethod
    def forward(ctx: Any, outputs: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        ctx.gradient = gradient
        return outputs.new_empty(())

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor, None]:
        return vars(ctx).pop("gradient"), None


def _before_and_from_batchnorm(stages: nn.Module) -> tuple[nn.Sequential, nn.Sequential]:
    """The same layers in two sequences. A block that is no plain sequence stays whole."""
    front, rest = list[nn.Module](), [stages]
    while rest:
        if type(rest[0]) in (nn.Sequential, LaidOut, Graphed) and (not front or norms_of(rest[0])):
            rest[:1] = list(cast(nn.Sequential, rest[0]))
        elif norms_of(rest[0]):
            break
        else:
            front.append(rest.pop(0))
    return nn.Sequential(*front), nn.Sequential(*rest)


class Learner:
    """`stages` of the model, starting from the seed's initial weights."""

    def __init__(self, blueprint: Blueprint, stages: slice = slice(None)) -> None:
        self._hold(blueprint.build()[stages], blueprint, not stages.start)
        self._meter()

    def _meter(self) -> None:
        self.module.register_forward_hook(Meter(self.module, self._is_first))

    def _hold(self, module: nn.Module, blueprint: Blueprint, is_first: bool) -> None:
        self.blueprint = blueprint
        self.settings, self.device, self.module = blueprint.settings, blueprint.device, module
        self.parameters = dict(self.module.named_parameters())
        self.optimizer_state: dict[str, torch.Tensor] = {}
        self.lr = self.settings.lr
        self._tensors = self.module.state_dict()
        self._is_first = is_first
        self._graph: list[torch.Tensor] = []
        self.graph_of: object = None  # whose batch that is, where clients share this learner

    @cached_property
    def batch_norms(self) -> dict[str, Any]:
        """Its BatchNorm layers that are not frozen, by the beginning of their tensors' names."""
        return norms_of(self.module)

    @cached_property
    def parted_at_batchnorm(self) -> "tuple[Learner, Learner]":
        """The layers that treat each frame alone, and the rest. Both share its tensors."""
        front, rest = _before_and_from_batchnorm(self.module)
        parts = Learner.__new__(Learner), Learner.__new__(Learner)
        parts[0]._hold(front, self.blueprint, self._is_first)
        parts[1]._hold(rest, self.blueprint, False)
        for part in parts:
            part._meter()
        return parts

    def weights(self) -> dict[str, torch.Tensor]:
        """The live tensors: send them or average them before the next step."""
        return weights_of(self._tensors)

    @property
    def nbytes(self) -> int:
        """Of the weights and the optimiser's state."""
        moments = 2 if self.settings.optimizer == "adam" else bool(self.settings.momentum)
        return (1 + moments) * sum(tensor.nbytes for tensor in self._tensors.values())

    def load(self, weights: Weights, optimizer_state: Weights | None = None) -> None:
        """Take these weights. The optimiser starts afresh unless its state is given."""
        load_weights(self._tensors, peek(weights))
        self.optimizer_state, self.lr = {}, self.settings.lr
        for name, tensor in peek({} if optimizer_state is None else optimizer_state).items():
            owner, _, kind = name.rpartition(":")
            like = torch.zeros(()) if kind == "step" else self.parameters[owner]
            self.optimizer_state[name] = torch.empty_like(like).copy_(tensor)
        self._clear_gradients()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """The outputs. Their graph is kept for `backward`."""
        inputs = placed(inputs.detach(), self.device).requires_grad_(not self._is_first)
        bf16, kind = self.settings.precision == "bf16", self.device.type
        differs = bf16 or torch.is_autocast_enabled(kind)  # entering costs as much as a small layer
        with autocast(kind, bf16) if differs else nullcontext(), one_plain_pass():
            # A copy of a leaf, as a stage may begin with an in-place layer.
            outputs = self.module(inputs if self._is_first else inputs.clone()).float()
        self._graph = [inputs, outputs]
        return outputs.detach()

    def replay(self, inputs: torch.Tensor) -> None:
        """`forward` once more, for its graph alone: a real client would have kept that."""
        with Work():
            self.forward(inputs)

    def add_gradients(self, gradients: Weights) -> None:
        for name, gradient in peek(gradients).items():
            parameter = self.parameters[name]
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            parameter.grad += moved(gradient, self.device)

    def backward(self, gradient: torch.Tensor) -> torch.Tensor | None:
        """Carry the outputs' gradient back, adding to the parameters'. Returns the inputs'."""
        (inputs, outputs), self._graph = self._graph, []
        if gradient.shape != outputs.shape:
            raise ValueError(f"the gradient has shape {gradient.shape}, not {outputs.shape}")
        if outputs.requires_grad:
            _WithGradient.apply(outputs, _laid_out_like(outputs, gradient)).backward()
        return inputs.grad

    def backward_loss(self, inputs: torch.Tensor, labels: torch.Tensor) -> Fit:
        """Forward, cross-entropy (eq. 8) and backward, without a step."""
        self.forward(inputs)
        (inputs, logits), self._graph = self._graph, []
        loss = nn.functional.cross_entropy(logits, moved(labels, self.device))
        if loss.requires_grad:
            loss.backward()
        return Fit(later(loss), inputs.grad)

    def step(self, progress: float) -> None:
        """Apply and clear the gradients (eq. 9), at `progress` from 0 to 1 through the run."""
        lr = self.lr * rate_factor(self.settings.lr_schedule, progress)
        update(self.parameters, self.optimizer_state, self.settings, lr)
        self._clear_gradients()

    def fit(self, inputs: torch.Tensor, labels: torch.Tensor, progress: float) -> Fit:
        fit = self.backward_loss(inputs, labels)
        self.step(progress)
        return fit

    @torch.no_grad()
    def pull_towards(self, anchor: Weights, mu: float) -> None:
        """Add the gradient of the proximal term (mu / 2)·‖w − anchor‖²."""
        anchor = peek(anchor)
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                parameter.grad.add_(parameter - moved(anchor[name], self.device), alpha=mu)

    def _clear_gradients(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

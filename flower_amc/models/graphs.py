"""A step that has a GPU replay a model's passes as CUDA graphs, in one call each."""

from typing import Any

import torch
from torch import Tensor, nn

from flower_amc.clock.operations import Work
from flower_amc.models.layouts import in_one_plain_pass

_MOST_GRAPHS = 2  # each holds a batch's activations for good


def with_graphs(model: nn.Sequential) -> None:
    """Only for layers that always run the same operations: a graph replays no Python."""
    model.__class__ = Graphed


class Graphed(nn.Sequential):
    """A slice of it has graphs of its own."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "graphs"}

    def forward(self, input: Tensor) -> Tensor:
        graphs, key = vars(self).setdefault("graphs", {}), (input.shape, input.requires_grad)
        trains = self.training and torch.is_grad_enabled() and in_one_plain_pass.get()
        if trains and key not in graphs and len(graphs) < _MOST_GRAPHS:
            graphs[key] = self._captured(input)
        if not (trains and graphs.get(key)):
            return super().forward(input)
        # A replay writes over what the one before gave, so nothing may hold on to that.
        graph, parameters = graphs[key]
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone()
        if input.requires_grad:
            input.register_hook(torch.clone)
        return graph(input).clone()

    def _captured(self, like: Tensor) -> Any:
        parameters = [each for each in self.parameters() if each.requires_grad]
        if not parameters:
            return None
        before = [(buffer, buffer.clone()) for buffer in self.buffers()]
        sample = like.detach().clone().requires_grad_(like.requires_grad)
        with Work():  # its trial passes are off the clock, and leave no statistics
            graph = torch.cuda.make_graphed_callables(nn.Sequential(*self), (sample,))
        for buffer, values in before:
            buffer.copy_(values)
        return graph, parameters

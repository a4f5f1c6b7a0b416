"""A module's weights by name, as they are sent and saved."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

_COUNTER = "num_batches_tracked"
_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm


def weights_of(state_dict: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Parameters and BatchNorm statistics. These are the module's own tensors, not copies."""
    return {k: v for k, v in state_dict.items() if not k.endswith(_COUNTER)}


def load_weights(
    state_dict: Mapping[str, torch.Tensor], weights: Mapping[str, torch.Tensor]
) -> None:
    """Copy in the module's own entries of `weights`, which may hold other stages' too."""
    for name, tensor in state_dict.items():
        if name.endswith(_COUNTER):
            tensor.zero_()
        elif tensor.shape != weights[name].shape:
            raise ValueError(f"{name} has shape {weights[name].shape}, not {tensor.shape}")
        elif weights[name].is_floating_point() and not tensor.is_floating_point():
            tensor.copy_(weights[name].round())  # a mean of counters
        else:
            tensor.copy_(weights[name])


def norms_of(stages: nn.Module) -> dict[str, Any]:
    """By the beginning of their tensors' names. One in eval mode is frozen."""
    return {
        f"{name}.": layer
        for name, layer in stages.named_modules()
        if isinstance(layer, _NORMS) and layer.track_running_stats and layer.training
    }


def is_variance(name: str) -> bool:
    return name.endswith("running_var")


def named_like(
    model: Mapping[str, torch.Tensor], given: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Someone's arrays with the model's names, shapes and types. A list is taken in its order."""
    if list(given) == list(map(str, range(len(model)))):
        given = dict(zip(model, given.values(), strict=True))
    if missing := [name for name in model if name not in given]:
        raise ValueError(f"lack '{missing[0]}', and are no list of the model's {len(model)}")
    for name, own in model.items():
        if given[name].shape not in (own.shape, (own.numel(),)):
            shapes = tuple(given[name].shape), tuple(own.shape)
            raise ValueError(f"have the shape {shapes[0]} for '{name}', not {shapes[1]}")
    return {name: given[name].reshape(own.shape).to(own.dtype) for name, own in model.items()}

"""A module's weights by name, as they are sent and saved."""

from collections.abc import Mapping

import torch

_COUNTER = "num_batches_tracked"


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


def is_variance(name: str) -> bool:
    return name.endswith("running_var")

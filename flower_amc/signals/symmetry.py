"""Quarter turns and mirrors of a frame, which leave its modulation what it is."""

import re
from collections.abc import Sequence

import numpy as np
import torch

from flower_amc.gpu import moved


def _beside(inputs: torch.Tensor, values: object) -> torch.Tensor:
    return moved(torch.as_tensor(values), inputs.device)


def turned_at_random(
    inputs: torch.Tensor, classes: Sequence[str], rng: np.random.Generator, in_time: bool = False
) -> torch.Tensor:
    """Of images (N, 1, Q, I) or samples (N, 2, L), each by one of the square's eight symmetries."""
    drawn = rng.integers(2, size=(3, len(inputs))).astype(bool)
    if any(re.search("[sul]sb", name, re.I) for name in classes):  # a mirror swaps the sidebands
        drawn[2] = drawn[0] ^ drawn[1]
    masks = _beside(inputs, drawn).view(3, -1, *[1] * (inputs.dim() - 1))
    is_image = inputs.dim() == 4
    for mask, axis in zip(masks, (0, 1, None), strict=True):
        if axis is None:
            changed = inputs.transpose(2, 3) if is_image else inputs.flip(1)
        else:
            signs = _beside(inputs, [[2 * axis - 1], [1 - 2 * axis]])
            changed = inputs.flip(3 - axis) if is_image else inputs * signs
        inputs = torch.where(mask, changed, inputs)
    if in_time and not is_image:  # backwards and conjugated, which leaves the spectrum in place
        mask = _beside(inputs, rng.integers(2, size=(len(inputs), 1, 1)).astype(bool))
        backwards = inputs.flip(2) * _beside(inputs, [[1], [-1]])
        inputs = torch.where(mask, backwards, inputs)
    return inputs

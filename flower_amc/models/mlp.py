"""A plain network for any array."""

import math

from torch import nn


def mlp(classes: int, width: int, shape: tuple[int, ...]) -> list[nn.Module]:
    """Two hidden layers of eight times `width` units, and the classifier."""
    hidden = 8 * width
    return [
        nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), hidden), nn.ReLU()),
        nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU()),
        nn.Linear(hidden, classes),
    ]

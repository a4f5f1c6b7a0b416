"""A model and a link of your own.

flower-amc run --set model.name=examples/own_model_and_link.py:small_cnn \
               --set uplink.kind=examples/own_model_and_link.py:Rician
"""

import math

from torch import nn

from flower_amc.link import AnalogLink


def small_cnn(classes, width):
    """The stages to cut between. Arguments are optional: classes, width, shape."""
    return [
        nn.Sequential(nn.Conv2d(1, width, 4, 4), nn.BatchNorm2d(width), nn.ReLU()),
        nn.Sequential(nn.Conv2d(width, width, 4, 4), nn.ReLU(), nn.Dropout(0.1)),
        nn.Sequential(nn.Flatten(), nn.Linear(16 * width, classes)),
    ]


small_cnn.view = "image"  # or "iq"


class Rician(AnalogLink):
    """Fading with a line of sight four times as strong as the scattered paths."""

    def draw_gain(self, rng):
        scattered = complex(*rng.normal(scale=math.sqrt(0.1), size=2))
        return abs(math.sqrt(0.8) + scattered) ** 2

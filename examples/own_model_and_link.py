"""A model and a link of your own, each with a setting that a sweep can vary.

flower-amc run --set model.name=examples/own_model_and_link.py:small_cnn \
               --set uplink.kind=examples/own_model_and_link.py:Rician --set uplink.options.k=10
"""

import math

from torch import nn

from flower_amc.link import AnalogLink
from flower_amc.settings import Section, setting


class CnnOptions(Section):
    dropout: float = setting(0.1, "share of the second stage's outputs", ge=0, lt=1)


def small_cnn(classes, width, options):
    """The stages to cut between. Arguments are optional: classes, width, shape, options."""
    return [
        nn.Sequential(nn.Conv2d(1, width, 4, 4), nn.BatchNorm2d(width), nn.ReLU()),
        nn.Sequential(nn.Conv2d(width, width, 4, 4), nn.ReLU(), nn.Dropout(options.dropout)),
        nn.Sequential(nn.Flatten(), nn.Linear(16 * width, classes)),
    ]


small_cnn.view = "image"  # or "iq"
small_cnn.Options = CnnOptions


class Rician(AnalogLink):
    """Fading with a line of sight."""

    class Options(Section):
        k: float = setting(4.0, "power of the line of sight over that of the scattered paths", ge=0)

    def draw_gain(self, rng):
        k = self.options.k
        scattered = complex(*rng.normal(scale=math.sqrt(0.5 / (k + 1)), size=2))
        return abs(math.sqrt(k / (k + 1)) + scattered) ** 2

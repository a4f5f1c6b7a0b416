"""Models as sequences of stages that can be cut between."""

from flower_amc.models.blueprint import Blueprint
from flower_amc.models.weights import load_weights, weights_of

__all__ = ["Blueprint", "load_weights", "weights_of"]

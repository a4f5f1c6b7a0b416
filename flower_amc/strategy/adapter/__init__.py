"""Run any of Flower's strategies, old or new, or a user's subclass of one, as a Method."""

from flower_amc.strategy.adapter.building import FLOWER_BASES
from flower_amc.strategy.adapter.method import adapt

__all__ = ["FLOWER_BASES", "adapt"]

"""The base on which every method is written, ours and yours."""

from flower_amc.clock.operations import spend
from flower_amc.settings import Section, setting
from flower_amc.strategy.averaging import Average, changed_by, changes
from flower_amc.strategy.client import Client, handler
from flower_amc.strategy.learner import Learner
from flower_amc.strategy.method import Method
from flower_amc.strategy.payloads import (
    Weights,
    broadcast,
    digital,
    in_air,
    in_blocks,
    relayed,
    scoring,
)
from flower_amc.strategy.rounds import Late, Round
from flower_amc.strategy.segment import Segment

__all__ = [
    "Average",
    "Client",
    "Late",
    "Learner",
    "Method",
    "Round",
    "Section",
    "Segment",
    "Weights",
    "broadcast",
    "changed_by",
    "changes",
    "digital",
    "handler",
    "in_air",
    "in_blocks",
    "relayed",
    "scoring",
    "setting",
    "spend",
]

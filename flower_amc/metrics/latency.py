"""The paper's latency model (Table I), from real payload sizes and counted operations."""

import math
from dataclasses import dataclass

import torch

from flower_amc.clock.operations import count
from flower_amc.link import DigitalLink, Link
from flower_amc.metrics.batches import evaluating
from flower_amc.models import Blueprint, weights_of
from flower_amc.settings import Hop

DOWNLINK_SPEEDUP = 10  # R_DL / R_UL
# The paper gives τ_comm = 1 / R_UL no unit. A bit would make all computing negligible.
TAU_COMM_BITS = 1e6


@dataclass(frozen=True)
class Cut:
    smashed_values: int  # a frame
    upper_values: int  # weights above the cut
    client_share: float  # λ: training's operations below the cut, over all


@dataclass(frozen=True)
class Sizes:
    input_values: int  # a frame
    model_values: int
    operations: float  # of training on a frame, as the clock counts them
    cuts: dict[int, Cut]


def measure(blueprint: Blueprint) -> Sizes:
    model = blueprint.build()
    values = torch.zeros(1, *blueprint.input_shape, device=blueprint.device)
    operations, outputs = [], []
    for at, stage in enumerate(model):
        operations.append(sum(count(stage, values.requires_grad_(at > 0))))
        with evaluating(stage):
            values = stage(values.clone())
        outputs.append(values.numel())

    def weights_from(stage: int) -> int:
        return sum(tensor.numel() for tensor in weights_of(model[stage:].state_dict()).values())

    cuts = {
        cut: Cut(outputs[cut - 1], weights_from(cut), sum(operations[:cut]) / sum(operations))
        for cut in range(1, len(model))
    }
    return Sizes(math.prod(blueprint.input_shape), weights_from(0), sum(operations), cuts)


@dataclass(frozen=True)
class Load:
    """What a scheme sends and computes over all its rounds."""

    uplink_values: int
    downlink_values: int
    client_batches: float  # in units of τ_comp

    def latency_s(self, uplink: Hop, ratio: float) -> float:
        """T_UL + T_DL + T_client at τ_comp : τ_comm = `ratio` : 1."""
        bits = uplink.bits * (self.uplink_values + self.downlink_values / DOWNLINK_SPEEDUP)
        bits += self.client_batches * ratio * TAU_COMM_BITS
        return DigitalLink(uplink).digital_usage(bits).seconds

    def analog_airtime_s(self, uplink: Hop) -> float:
        return Link(uplink).analog_usage(self.uplink_values + self.downlink_values).seconds

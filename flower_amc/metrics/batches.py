"""Frames as a model takes them when it is measured."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from flower_amc.data.frames import Frames, render, samples_on
from flower_amc.models.blueprint import Blueprint, placed
from flower_amc.strategy.inference import Batch


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in model.modules()]  # some may be frozen
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for layer, training in modes:
            layer.training = training


def inputs_of(iq: np.ndarray, blueprint: Blueprint) -> torch.Tensor:
    return placed(render(samples_on(iq, blueprint.device), blueprint.view), blueprint.device)


def batches_of(frames: Frames, blueprint: Blueprint) -> Iterator[Batch]:
    size = blueprint.settings.batch_size
    for start in range(0, len(frames), size):
        rows = slice(start, start + size)
        yield Batch(inputs_of(frames.iq[rows], blueprint), torch.tensor(frames.labels[rows]))

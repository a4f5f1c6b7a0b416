"""The frames and models that a process's clients work with."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from flower_amc.data.frames import Dataset, render, samples_on
from flower_amc.gpu import moved
from flower_amc.models import Blueprint
from flower_amc.run_state import run_state
from flower_amc.strategy.learner import Learner
from flower_amc.strategy.payloads import Received, Weights, to_record


@dataclass(frozen=True)
class Workspace:
    """What the clients in one process share for the length of a run."""

    blueprint: Blueprint
    options: Any
    dataset: Dataset
    mean_frames: float  # training frames a client

    @cached_property
    def train_iq(self) -> torch.Tensor:
        return samples_on(self.dataset.train.iq, self.blueprint.device)

    def examples(self, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        iq = self.train_iq.index_select(0, moved(torch.from_numpy(rows), self.blueprint.device))
        return render(iq, self.blueprint.view), torch.from_numpy(self.dataset.train.labels[rows])

    def learner(self, stages: slice) -> Learner:
        key = ("learner", id(self), threading.get_ident(), stages.start, stages.stop)
        return run_state().resident(key, lambda: Learner(self.blueprint, stages))

    def initial_weights(self, stages: slice) -> Weights:
        key = ("initial", id(self), stages.start, stages.stop)
        record = run_state().resident(
            key, lambda: to_record(Learner(self.blueprint, stages).weights())
        )
        return Received(record)

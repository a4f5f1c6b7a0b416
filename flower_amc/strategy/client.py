"""The client's side of a method: handlers, and what they work with."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from flwr.app import ArrayRecord, RecordDict

from flower_amc.caches import resident
from flower_amc.channel.gradients import at_segment, expect_gradient
from flower_amc.data.frames import Dataset, render, samples_on
from flower_amc.errors import RunError
from flower_amc.gpu import all_moved, moved
from flower_amc.models import Blueprint
from flower_amc.randomness import generator, seed_torch
from flower_amc.strategy.learner import Learner
from flower_amc.strategy.payloads import Received, Weights, from_record, scoring, to_record
from flower_amc.strategy.rounds import progress_at
from flower_amc.threads import end_if_stopped

F = TypeVar("F", bound=Callable[..., Mapping[str, Any] | None])


class MissingInScoring(RunError):
    """What a client would send depends on its Context."""


def handler(function: F) -> F:
    """Let the server call this method by name. It takes the payload, and returns a dict or None."""
    function.is_handler = True  # type: ignore[attr-defined]
    return function


@dataclass(frozen=True)
class Site:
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
        return resident(key, lambda: Learner(self.blueprint, stages))

    def initial_weights(self, stages: slice) -> Weights:
        key = ("initial", id(self), stages.start, stages.stop)
        return Received(resident(key, lambda: to_record(Learner(self.blueprint, stages).weights())))


class Client:
    """One client, for one message. Only what it passes to `keep` lasts until the next."""

    def __init__(
        self, site: Site, rows: np.ndarray, call: Mapping[str, Any], state: RecordDict
    ) -> None:
        self.settings, self.options = site.blueprint.settings, site.options
        self.index: int = call["client"]
        self.round: int = call["round"]
        self.steps: int = call["steps"]
        self.scoring: bool = call.get("scoring", False)  # its batch is held-out frames
        self._began_elsewhere = call.get("other-weights", False)
        self.frames = len(rows)
        self.relative_size = self.frames / site.mean_frames
        self._site, self._rows, self._rounds, self._state = site, rows, call["rounds"], state

    def progress(self, step: int) -> float:
        return progress_at(self.round, self._rounds, step, self.steps)

    def examples(self, positions: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Inputs and labels of some of this client's frames."""
        end_if_stopped()
        return self._site.examples(self._rows[positions])

    def batch(self, step: int, size: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """The batch of a step of this round: the same whenever it is asked for."""
        size, key = (
            size or self.settings.batch_size,
            (self.settings.seed, self.round, self.index, step),
        )
        seed_torch("layers", *key)
        rng = generator("batch", *key)
        inputs, labels = self.examples(rng.choice(self.frames, size, replace=self.frames < size))
        return inputs if self.scoring else self._site.blueprint.augmented(inputs, rng), labels

    def keep(self, name: str, value: torch.Tensor | Weights | None) -> None:
        """Store tensors in the Flower Context. None removes them."""
        if value is None:
            self._state.pop(name, None)
        else:
            self._state[name] = to_record(value)

    def recall(self, name: str) -> Any:
        if self.scoring and name not in self._state:
            raise MissingInScoring(f"its client recalls '{name}', which scoring does not have")
        return all_moved(self._kept(name), self._site.blueprint.device)

    def _kept(self, name: str) -> Any:
        record = self._state.get(name)
        return from_record(record) if isinstance(record, ArrayRecord) else None

    def learner(self, stages: slice = slice(None)) -> Learner:
        """This thread's resident copy of some stages. Load weights into it before use."""
        return self._site.learner(stages)

    def initial_weights(self, stages: slice = slice(None)) -> Weights:
        """The seed's initial weights, which every party can build without traffic."""
        if self._began_elsewhere:
            raise RunError(
                "This method's clients build the first weights from the seed, so initial_arrays "
                "must be those of blueprint.build(), or empty."
            )
        return self._site.initial_weights(stages)

    def train_locally(
        self, learner: Learner, before_step: Callable[[], None] = lambda: None
    ) -> list[float]:
        """Train the whole model for this round's steps. Returns their losses."""
        losses = []
        for step in range(self.steps):
            losses.append(learner.backward_loss(*self.batch(step)).loss)
            before_step()
            learner.step(self.progress(step))
        return losses

    @handler
    def give_state(self) -> dict[str, Any]:
        return {name: scoring(self.recall(name)) for name in self._state}

    @handler
    def take_state(self, **state: Any) -> None:
        for name, value in state.items():
            self.keep(name, value)


class Segment:
    """Stages that a client trains across messages. Weights and optimiser live in its Context."""

    def __init__(self, client: Client, name: str, stages: slice) -> None:
        self.client, self.name, self.stages = client, name, stages
        self.learner = client.learner(stages)

    def hold(self, weights: Weights | None) -> None:
        """Take over these weights. None keeps the present ones."""
        if weights is not None:
            self.client.keep(self.name, weights)

    def weights(self) -> Weights:
        held = self.client._kept(self.name)
        return self.client.initial_weights(self.stages) if held is None else held

    def release(self) -> Weights:
        """The weights, which this client then no longer holds."""
        weights = self.weights()
        self.client.keep(self.name, None)
        return weights

    def reset_optimizer(self) -> None:
        self.client.keep(f"{self.name}.optimizer", None)

    def load(self) -> Learner:
        self.learner.graph_of = None
        self.learner.load(self.weights(), self.client._kept(f"{self.name}.optimizer"))
        return self.learner

    def save(self) -> None:
        self.client.keep(self.name, self.learner.weights())
        self.client.keep(f"{self.name}.optimizer", self.learner.optimizer_state or None)

    def forward(self, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs for this step's batch, and its labels."""
        expect_gradient(self.client._state, step)
        learner = self.load()
        inputs, labels = self.client.batch(step)
        outputs = learner.forward(inputs)
        self.learner.graph_of = self.client.index, self.client.round, step
        return outputs, labels

    def backward(self, step: int, gradient: torch.Tensor) -> None:
        """Finish the step, given the gradient at the outputs."""
        if self.learner.graph_of != (self.client.index, self.client.round, step):
            # The resident learner has served someone else since.
            self.load().replay(self.client.batch(step)[0])
        self.learner.graph_of, client = None, self.client
        self.learner.backward(at_segment(gradient, client._state, client.settings, step))
        self.learner.step(self.client.progress(step))
        self.save()

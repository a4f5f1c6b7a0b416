"""A part of the model that a client trains over several messages."""

import torch

from flower_amc.channel.gradients import at_segment, expect_gradient
from flower_amc.strategy.client import Client
from flower_amc.strategy.learner import Learner
from flower_amc.strategy.payloads import Weights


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

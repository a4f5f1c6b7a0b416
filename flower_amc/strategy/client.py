"""The client's side of a method: handlers, and what they work with."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from flwr.app import ArrayRecord, RecordDict

from flower_amc.errors import RunError
from flower_amc.gpu import all_moved
from flower_amc.randomness import generator, seed_torch
from flower_amc.strategy.learner import Learner
from flower_amc.strategy.payloads import Weights, from_record, to_record
from flower_amc.strategy.rounds import progress_at
from flower_amc.strategy.workspace import Workspace
from flower_amc.threads import end_if_stopped

F = TypeVar("F", bound=Callable[..., Mapping[str, Any] | None])


class MissingInScoring(RunError):
    """What a client would send depends on its Context."""


def handler(function: F) -> F:
    """Let the server call this method by name. It takes the payload, and returns a dict or None."""
    function.is_handler = True  # type: ignore[attr-defined]
    return function


class Client:
    """One client, for one message. Only what it passes to `keep` lasts until the next."""

    def __init__(
        self, workspace: Workspace, rows: np.ndarray, call: Mapping[str, Any], state: RecordDict
    ) -> None:
        self.settings, self.options = workspace.blueprint.settings, workspace.options
        self.index: int = call["client"]
        self.round: int = call["round"]
        self.steps: int = call["steps"]
        self.scoring: bool = call.get("scoring", False)  # its batch is held-out frames
        self._began_elsewhere = call.get("other-weights", False)
        self.frames = len(rows)
        self.relative_size = self.frames / workspace.mean_frames
        self._workspace, self._rows, self._rounds, self._state = (
            workspace,
            rows,
            call["rounds"],
            state,
        )

    def progress(self, step: int) -> float:
        return progress_at(self.round, self._rounds, step, self.steps)

    def examples(self, positions: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Inputs and labels of some of this client's frames."""
        end_if_stopped()
        return self._workspace.examples(self._rows[positions])

    def batch(self, step: int, size: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """The batch of a step of this round: the same whenever it is asked for."""
        size, key = (
            size or self.settings.batch_size,
            (self.settings.seed, self.round, self.index, step),
        )
        seed_torch("layers", *key)
        rng = generator("batch", *key)
        inputs, labels = self.examples(rng.choice(self.frames, size, replace=self.frames < size))
        return inputs if self.scoring else self._workspace.blueprint.augmented(inputs, rng), labels

    def keep(self, name: str, value: torch.Tensor | Weights | None) -> None:
        """Store tensors in the Flower Context. None removes them."""
        if value is None:
            self._state.pop(name, None)
        else:
            self._state[name] = to_record(value)

    def recall(self, name: str) -> Any:
        if self.scoring and name not in self._state:
            raise MissingInScoring(f"its client recalls '{name}', which scoring does not have")
        return all_moved(self._kept(name), self._workspace.blueprint.device)

    def _kept(self, name: str) -> Any:
        record = self._state.get(name)
        return from_record(record) if isinstance(record, ArrayRecord) else None

    def learner(self, stages: slice = slice(None)) -> Learner:
        """This thread's resident copy of some stages. Load weights into it before use."""
        return self._workspace.learner(stages)

    def initial_weights(self, stages: slice = slice(None)) -> Weights:
        """The seed's initial weights, which every party can build without traffic."""
        if self._began_elsewhere:
            raise RunError(
                "This method's clients build the first weights from the seed, so initial_arrays "
                "must be those of blueprint.build(), or empty."
            )
        return self._workspace.initial_weights(stages)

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

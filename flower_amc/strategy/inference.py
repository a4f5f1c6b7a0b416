"""Inference over the link: the method's own round, on held-out frames, as far as the logits.

So whatever a method does to what it sends, on the client or on the server, is scored too.
"""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from flwr.app import RecordDict
from torch import Tensor, nn

from flower_amc import plugins
from flower_amc.errors import RunError
from flower_amc.gpu import all_moved
from flower_amc.models import Blueprint
from flower_amc.models.blueprint import placed
from flower_amc.randomness import seeded_globals
from flower_amc.strategy.client import MissingInScoring
from flower_amc.strategy.learner import Learner
from flower_amc.strategy.method import Method
from flower_amc.strategy.payloads import Weights, pack, unpack
from flower_amc.strategy.rehearsal import (
    FixedLearner,
    HeldOutPassage,
    HeldOutWorkspace,
    OneBatchRound,
    Reached,
)


class NotScorable(RunError):
    """The method's round does not lead from a batch to its logits."""


@dataclass(frozen=True)
class Trained:
    """A method at some point of its run: all that inference needs, beside the model."""

    method: type[Method]
    crossings: list[str]
    state: dict[str, Any]
    round: int
    rounds: float
    statistics: Weights = field(default_factory=dict)  # BatchNorm's, where the link changes them

    @property
    def cuts(self) -> list[int]:
        """The stages before each crossing."""
        return [int(crossing.partition(":")[2]) for crossing in self.crossings]

    @property
    def cut(self) -> int:
        return self.cuts[0]


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    labels: Tensor
    lower: Tensor | None = None  # the outputs of the stages before the first crossing, if known


class Inference:
    """A fresh instance of the method, whose learners all hold the model under test."""

    batch: Batch
    stops_at_server = False
    _plays: bool | None = None  # the method's own round; the first batch decides

    def __init__(self, trained: Trained, model: nn.Sequential, blueprint: Blueprint) -> None:
        # No gradient comes back, and a batch owes nothing to the one before.
        alone = {"error_feedback": False, "gradient": "straight"}
        hops = {name: hop.model_copy(update=alone) for name, hop in blueprint.settings.hops.items()}
        self.blueprint = replace(blueprint, settings=blueprint.settings.model_copy(update=hops))
        self.trained, self.model = trained, copy.deepcopy(model)
        self.hops = [crossing.partition(":")[0] for crossing in trained.crossings]
        self._learners: dict[tuple, Learner] = {}
        self.method = trained.method.__new__(trained.method)
        vars(self.method)["learner"] = lambda stages=slice(None): self.learner(stages, True)
        trained.method.__init__(self.method, self.blueprint)
        # It may have set weights of its own.
        self.model.eval().load_state_dict({**model.state_dict(), **trained.statistics})
        vars(self.method).update(all_moved(copy.deepcopy(trained.state), blueprint.device))
        self.workspace = HeldOutWorkspace(self, self.method.options)

    def learner(self, stages: slice, on_server: bool) -> Learner:
        key = stages.start, stages.stop, on_server
        if key not in self._learners:
            self._learners[key] = FixedLearner(self, stages, on_server)
        return self._learners[key]

    def logits(self, batch: Batch, client: int, number: object) -> Tensor:
        """Of a batch that `client` sends. Each `number` has draws of its own."""
        return self._infer(batch, client, number, stops_at_server=False)

    def received(self, batch: Batch, client: int, number: object) -> Tensor:
        """What the server's first stage takes in."""
        return self._infer(batch, client, number, stops_at_server=True)

    @torch.no_grad()
    def _infer(self, batch: Batch, client: int, number: object, stops_at_server: bool) -> Tensor:
        self.batch = batch
        try:
            if self._plays is None:
                self._plays = self._own_round_serves(client)
            self.stops_at_server, round = stops_at_server, OneBatchRound(self, client, number)
            return self._play(round) if self._plays else self._plainly(round)
        except Exception as error:
            raise NotScorable(
                f"{self.trained.method.__name__} cannot be scored over the link: "
                f"{plugins.explain(error).rstrip('.')}. Skip what is for training alone where "
                "`scoring` is set, or give it an `infer` of its own."
            ) from error

    def _own_round_serves(self, client: int) -> bool:
        """A round that suits training alone can be passed over if it sends the plain outputs."""
        rounds = [OneBatchRound(self, client, "trial") for _ in range(2)]
        try:
            trials = []
            for at, round in enumerate(rounds):
                with seeded_globals("trial", at):
                    trials.append(self._play(round))
            if not torch.equal(*(trial.nan_to_num() for trial in trials)):
                raise RunError("its server treats the same batch differently each time")
            self._require_all_of_the_method()
        except MissingInScoring:
            raise
        except Exception:
            plain = self.model[: self.trained.cut](self.batch.inputs.clone())
            sent = rounds[0].first_sent
            if len(sent) == 1 and torch.equal(sent[0], plain):
                return False
            raise
        return True

    def _require_all_of_the_method(self) -> None:
        classes = self.trained.method.__mro__
        inferring, playing = (
            next(at for at, each in enumerate(classes) if hook in vars(each))
            for hook in ("infer", "play_round")
        )
        if playing < inferring and classes[inferring] is not Method:
            raise RunError(f"the `infer` of {classes[inferring].__name__} skips its `play_round`")
        for name, value in vars(self.method).items():
            if isinstance(value, nn.Module) and value.state_dict():
                raise RunError(f"its module `{name}` is no stage of the model")

    def _play(self, round: OneBatchRound) -> Tensor:
        try:
            self.method.infer(round)
        except Reached as reached:
            (result,) = reached.args
        else:
            raise RunError("its round never takes the batch through the last stage")
        if len(result) != len(self.batch.labels):
            raise RunError("it changes the number of frames")
        crossed = {e.hop for passage in round.passages for e in passage.events if e.usage.values}
        if missed := set(self.hops[: 1 if self.stops_at_server else None]) - crossed:
            raise RunError(f"its batch does not cross the {min(missed)}")
        return result

    def _plainly(self, round: OneBatchRound) -> Tensor:
        """Through the model's stages, and over each hop that the method names."""
        cuts = self.trained.cuts
        passage = HeldOutPassage(
            self.blueprint.settings, round.clients[0], RecordDict(), round.stamp
        )
        values = self.model[: cuts[0]](self.batch.inputs.clone())
        for hop, start, stop in zip(self.hops, cuts, [*cuts[1:], None], strict=True):
            values = placed(unpack(passage.carried(pack({"x": values}), hop))["x"], values.device)
            if self.stops_at_server:
                break
            values = self.model[start:stop](values)
        return values

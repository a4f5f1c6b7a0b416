"""Inference over the link: the method's own round, on held-out frames, as far as the logits.

So whatever a method does to what it sends, on the client or on the server, is scored too.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor, nn

from flower_amc import plugins
from flower_amc.channel.marks import Mark
from flower_amc.channel.passage import Passage
from flower_amc.errors import RunError
from flower_amc.link import Transmission
from flower_amc.models import Blueprint
from flower_amc.models.blueprint import placed
from flower_amc.strategy.calls import answer
from flower_amc.strategy.client import Site
from flower_amc.strategy.learner import Fit, Learner
from flower_amc.strategy.method import Method
from flower_amc.strategy.payloads import Weights, pack, unpack
from flower_amc.strategy.rounds import Federation, Reply, Round


class NotScorable(RunError):
    """The method's round does not lead from a batch to its logits."""


@dataclass(frozen=True)
class Trained:
    """A method at some point of its run: all that inference needs, beside the model."""

    method: type[Method]
    crossings: list[str]
    state: dict[str, Any]
    round: int
    rounds: int

    @property
    def cut(self) -> int:
        """The stages before the first crossing."""
        return int(self.crossings[0].partition(":")[2])


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    labels: Tensor
    lower: Tensor | None = None  # the outputs of the stages before the first crossing, if known


class _Reached(BaseException):
    """Ends the round. No Exception, so that a method's own `except` lets it by."""


class _Fixed(Learner):
    """Stages of the model under test, which nothing changes."""

    def __init__(self, inference: "Inference", stages: slice, on_server: bool) -> None:
        self._hold(inference.model[stages], inference.blueprint, stages)
        self.inference, self.on_server = inference, on_server
        self.stages = range(len(inference.model))[stages]

    def load(self, weights: Weights, optimizer_state: Weights | None = None) -> None:
        pass

    def forward(self, inputs: Tensor) -> Tensor:
        test, inputs = self.inference, placed(inputs, self.device)
        if self.on_server and test.stops_at_server:
            raise _Reached(inputs)
        batch = test.batch
        known = self.stages == range(test.trained.cut) and torch.equal(inputs, batch.inputs)
        outputs = batch.lower.clone() if known and batch.lower is not None else self.module(inputs)
        if self.stages.stop == len(test.model):
            raise _Reached(outputs)
        return outputs

    def backward_loss(self, inputs: Tensor, labels: Tensor) -> Fit:
        given, true = labels.cpu(), self.inference.batch.labels
        if not torch.equal(given, true) and torch.equal(given.sort().values, true.sort().values):
            raise RunError("it changes the order of the frames")
        return super().backward_loss(inputs, labels)


class _HeldOut(Site):
    """Gives every client the batch under test, and the model under test."""

    inference: "Inference"

    def __init__(self, inference: "Inference", options: Any) -> None:
        vars(self).update(blueprint=inference.blueprint, options=options, inference=inference)

    @property
    def mean_frames(self) -> float:
        return len(self.inference.batch.labels)

    def examples(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.inference.batch.inputs.clone(), self.inference.batch.labels.clone()

    def learner(self, stages: slice) -> Learner:
        return self.inference.learner(stages, on_server=False)

    def initial_weights(self, stages: slice) -> Weights:
        return self.learner(stages).weights()


class _UnbookedPassage(Passage):
    """Its draws are apart from training's. `stamp` has the batch's number and a count by hop."""

    def hop_for(self, kinds: Any, direction: str) -> str | None:
        shares_out_weights = Mark.RELAY in kinds or Mark.BROADCAST in kinds
        return None if shares_out_weights else super().hop_for(kinds, direction)

    def transmission(self, hop: str, name: str) -> Transmission:
        earlier = self.stamp["sent"][hop]
        self.stamp["sent"][hop] += 1
        key = f"scoring/{hop}/{self.client}/{self.stamp['number']}" + f"/{name}" * earlier
        return super().transmission(hop, name)._replace(own_key=key, fade_each_frame=True)


class _OneBatch(Round):
    """A round of one step, with one client, whose Context is empty."""

    def __init__(self, inference: "Inference", client: int, number: object) -> None:
        no_grid: Any = None
        trained = inference.trained
        federation = Federation(no_grid, [], inference.blueprint, trained.rounds, 0)
        super().__init__(federation, trained.round, 1)
        self.inference, self.clients = inference, [client]
        self.states: defaultdict[int, RecordDict] = defaultdict(RecordDict)
        self.stamp = {"time": "", "number": number, "sent": Counter()}
        self.passages: list[Passage] = []

    def is_in(self, client: int) -> bool:
        return client in self.clients

    def next_client(self, after: int) -> int:
        return self.clients[0]

    def ask_each(
        self, requests: Iterable[tuple[int, Mapping[str, Any]]], handler: str
    ) -> Iterator[Reply]:
        return iter([self._reply(index, handler, payload) for index, payload in requests])

    def _reply(self, index: int, handler: str, payload: Mapping[str, Any]) -> Reply:
        test, state = self.inference, self.states[index]
        call = {"client": index, "round": self.number, "rounds": test.trained.rounds, "steps": 1}
        client = test.method.client(test.site, np.arange(len(test.batch.labels)), call, state)
        passage = _UnbookedPassage(self._settings, index, state, self.stamp)
        self.passages.append(passage)
        content = answer(client, handler, unpack(passage.carried(pack(payload), "downlink")))
        content = passage.carried(content, "uplink")
        return {"client": index, "frames": client.frames, "relative_size": 1.0, **unpack(content)}


class Inference:
    """A fresh instance of the method, whose learners all hold the model under test."""

    batch: Batch
    stops_at_server = False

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
        self.model.eval().load_state_dict(model.state_dict())  # it may have set weights of its own
        vars(self.method).update(copy.deepcopy(trained.state))
        self.site = _HeldOut(self, self.method.options)

    def learner(self, stages: slice, on_server: bool) -> Learner:
        key = stages.start, stages.stop, on_server
        if key not in self._learners:
            self._learners[key] = _Fixed(self, stages, on_server)
        return self._learners[key]

    def logits(self, batch: Batch, client: int, number: object) -> Tensor:
        """Of a batch that `client` sends. Each `number` has draws of its own."""
        self.stops_at_server = False
        return self._play(batch, client, number, set(self.hops))

    def received(self, batch: Batch, client: int, number: object) -> Tensor:
        """What the server's first stage takes in."""
        self.stops_at_server = True
        return self._play(batch, client, number, {self.hops[0]})

    @torch.no_grad()
    def _play(self, batch: Batch, client: int, number: object, hops: set[str]) -> Tensor:
        self.batch, round = batch, _OneBatch(self, client, number)
        try:
            self.method.infer(round)
            why = "its round never takes the batch through the last stage"
        except _Reached as reached:
            (result,) = reached.args
            crossed = {e.hop for each in round.passages for e in each.events if e.usage.values}
            if len(result) != len(batch.labels):
                why = "it changes the number of frames"
            elif missed := hops - crossed:
                why = f"its batch does not cross the {min(missed)}"
            else:
                return result
        except Exception as error:
            why = plugins.explain(error).rstrip(".")
        raise NotScorable(
            f"{self.trained.method.__name__} cannot be scored over the link: {why}. "
            "Mend that, or give it an `infer` of its own."
        )

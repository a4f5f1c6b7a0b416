"""What a method finds in place of its learners, clients and round while it is scored."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from flower_amc.channel.arrays import array_records, move_arrays, tensors_of
from flower_amc.channel.marks import LABELS, SHARES_GPU, Mark
from flower_amc.channel.passage import Passage
from flower_amc.errors import RunError
from flower_amc.link import Transmission
from flower_amc.models.blueprint import placed
from flower_amc.randomness import seeded_globals
from flower_amc.strategy.calls import answer
from flower_amc.strategy.federation import Federation, Reply
from flower_amc.strategy.learner import Fit, Learner
from flower_amc.strategy.payloads import Weights, pack, unpack
from flower_amc.strategy.rounds import Round
from flower_amc.strategy.workspace import Workspace

if TYPE_CHECKING:
    from flower_amc.strategy.inference import Inference


class Reached(BaseException):
    """Ends the round. No Exception, so that a method's own `except` lets it by."""


class FixedLearner(Learner):
    """Stages of the model under test, which nothing changes."""

    def __init__(self, inference: "Inference", stages: slice, on_server: bool) -> None:
        self._hold(inference.model[stages], inference.blueprint, not stages.start)
        self.inference, self.on_server = inference, on_server
        self.stages = range(len(inference.model))[stages]

    def load(self, weights: Weights, optimizer_state: Weights | None = None) -> None:
        pass

    def forward(self, inputs: Tensor) -> Tensor:
        test, inputs = self.inference, placed(inputs, self.device)
        if self.on_server and test.stops_at_server:
            raise Reached(inputs)
        batch = test.batch
        known = self.stages == range(test.trained.cut) and torch.equal(inputs, batch.inputs)
        outputs = batch.lower.clone() if known and batch.lower is not None else self.module(inputs)
        if self.stages.stop == len(test.model):
            raise Reached(outputs)
        return outputs

    def backward_loss(self, inputs: Tensor, labels: Tensor) -> Fit:
        given, true = labels.cpu(), self.inference.batch.labels
        if not torch.equal(given, true) and torch.equal(given.sort().values, true.sort().values):
            raise RunError("it changes the order of the frames")
        return super().backward_loss(inputs, labels)


class HeldOutWorkspace(Workspace):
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


class HeldOutPassage(Passage):
    """Its draws are apart from training's. `stamp` has the batch's number and a count by hop."""

    def hop_for(self, kinds: Any, direction: str) -> str | None:
        shares_out_weights = Mark.RELAY in kinds or Mark.BROADCAST in kinds
        return None if shares_out_weights else super().hop_for(kinds, direction)

    def transmission(self, hop: str, name: str) -> Transmission:
        earlier = self.stamp["sent"][hop]
        self.stamp["sent"][hop] += 1
        key = f"scoring/{hop}/{self.client}/{self.stamp['number']}" + f"/{name}" * earlier
        return super().transmission(hop, name)._replace(own_key=key, fade_each_frame=True)


class OneBatchRound(Round):
    """A round of one step, with one client, whose Context is empty."""

    def __init__(self, inference: "Inference", client: int, number: object) -> None:
        no_grid: Any = None
        trained = inference.trained
        federation = Federation(no_grid, [], inference.blueprint, trained.rounds, 0)
        super().__init__(federation, trained.round, 1, scoring=True)
        self.inference, self.clients = inference, [client]
        self.states: defaultdict[int, RecordDict] = defaultdict(RecordDict)
        self.stamp: dict[str, Any] = {"exchange": "", "number": number, "sent": Counter()}
        self.stamp[SHARES_GPU] = True  # nothing is booked, so nothing is waited for
        self.passages: list[Passage] = []
        self.first_sent: list[Tensor] = []  # by the client, but for its labels
        self._arrived: list[Reply] = []

    @property
    def now(self) -> float:
        return 0.0

    def gain(self, client: int, hop: str = "uplink") -> float:
        """The batch's client looks best, so that a scheduler picks it."""
        return 1.0 if client in self.clients else 0.5

    def assign(
        self, client: int, power_mw: float | None = None, share: float | None = None
    ) -> None:
        self.stamp["power-mw"] = power_mw or self.stamp.get("power-mw")

    def send(self, client: int, handler: str, /, **payload: Any) -> None:
        self._arrived.append({"round": self.number} | self._reply(client, handler, payload))

    def arrivals(self) -> Iterator[Reply]:
        while self._arrived:
            yield self._arrived.pop(0)

    def draw(self, count: int) -> list[int]:
        return self.clients

    def is_in(self, client: int) -> bool:
        return client in self.clients

    def next_client(self, after: int) -> int:
        return self.clients[0]

    def _call(
        self, requests: Iterable[tuple[int, Mapping[str, Any]]], handler: str, waiting: object
    ) -> Iterator[Reply]:
        return iter([self._reply(index, handler, payload) for index, payload in requests])

    def _reply(self, index: int, handler: str, payload: Mapping[str, Any]) -> Reply:
        test, state = self.inference, self.states[index]
        call = {"client": index, "round": self.number, "rounds": test.trained.rounds, "steps": 1}
        rows = np.arange(len(test.batch.labels))
        client = test.method.client(test.workspace, rows, call | {"scoring": True}, state)
        passage = HeldOutPassage(self._settings, index, state, self.stamp)
        self.passages.append(passage)
        move_arrays(content := pack(payload), test.blueprint.device)
        arrived = unpack(passage.carried(content, "downlink"))
        with seeded_globals(self._settings.seed, "scoring", self.stamp["number"], handler):
            content = answer(client, handler, arrived)
        move_arrays(content, test.blueprint.device, but=LABELS)
        self.first_sent = self.first_sent or [
            tensor
            for name, record in array_records(content).items()
            for tensor in tensors_of(record).values()
            if name != LABELS
        ]
        content = passage.carried(content, "uplink")
        move_arrays(content, test.blueprint.device)
        return {"client": index, "frames": client.frames, "relative_size": 1.0, **unpack(content)}

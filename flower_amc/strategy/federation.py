"""The clients of a run, and the calls to them that are under way."""

import heapq
import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flwr.app import ConfigRecord, Message, RecordDict

from flower_amc.channel.arrays import entries_of, unchecked
from flower_amc.channel.booking import Arrival
from flower_amc.channel.grid import HEARD, ChannelGrid
from flower_amc.channel.marks import OWN, SHARES_GPU
from flower_amc.clock import Departure
from flower_amc.gpu import all_moved
from flower_amc.link import Event
from flower_amc.models import Blueprint
from flower_amc.strategy.payloads import unpack
from flower_amc.strategy.selection import Selector

CALL = f"{OWN}call"

Reply = dict[str, Any]


class Request(NamedTuple):
    client: int
    handler: str
    content: RecordDict
    departure: Departure | None  # None outside the experiment


class Replies(Iterator[Reply]):
    """They stream as they are read. Those still unread wait here once the call is completed."""

    def __init__(self, stream: Iterator[Reply]) -> None:
        self._stream, self._unread = stream, deque[Reply]()

    def __next__(self) -> Reply:
        return self._unread.popleft() if self._unread else next(self._stream)

    def complete(self) -> None:
        self._unread.extend(self._stream)


@dataclass
class Federation:
    """The clients of one run, in the order of their partition ids."""

    grid: ChannelGrid
    nodes: list[int]
    blueprint: Blueprint
    rounds: float  # under a budget of time, as many as the rounds so far suggest
    mean_frames: float  # training frames a client
    takes_turns: bool = False  # a round has one trainer
    trained: set[int] = field(default_factory=set)
    stateful: set[int] = field(default_factory=set)  # those with something in their Context
    logged: list[tuple[str, Any]] = field(default_factory=list)  # in this round
    latest: Replies | None = None
    awaited: tuple[int, str] | None = None  # the client whose reply is next, and its handler
    # Sent without waiting. They go to the engine together, so that it can work in parallel.
    unsent: deque[Request] = field(default_factory=deque)
    unsent_in: tuple[int, int] = 0, 0  # the round's number and steps
    in_flight: list[tuple[float, int, Reply, Any]] = field(
        default_factory=list
    )  # a heap by arrival
    flights: int = 0  # so far: of two that arrive at once, the first sent comes first

    def __post_init__(self) -> None:
        self.selector = Selector(self.blueprint.settings)

    def complete_call(self) -> None:
        """Engines read ahead by different amounts, so a call is finished before the next."""
        latest, self.latest = self.latest, None
        if latest:
            latest.complete()
        for arrival, reply in self.exchange(self.unsent, *self.unsent_in) if self.unsent else ():
            reply = {"round": self.unsent_in[0]} | reply
            heapq.heappush(self.in_flight, (arrival.at_s, self.flights, reply, arrival.owed))
            self.flights += 1

    def next_arrival(self) -> Reply | None:
        """None if nothing is in flight, or the deadline comes first."""
        self.complete_call()
        if not self.in_flight or not self.grid.clock.wait_until(self.in_flight[0][0]):
            return None
        _, _, reply, owed = heapq.heappop(self.in_flight)
        self.grid.books.settle(owed)
        self.trained.add(reply["client"])
        return reply

    def busy(self) -> set[int]:
        """Those whose reply has not been taken yet."""
        flying = {reply["client"] for _, _, reply, _ in self.in_flight}
        return flying | {request.client for request in self.unsent}

    def exchange(
        self, requests: deque[Request], number: int, steps: int
    ) -> Iterator[tuple[Arrival, Reply]]:
        """A request is dropped once it is sent."""
        size = self.blueprint.frame_length
        call: dict[str, Any] = {
            "round": number,
            "rounds": self.rounds,
            "steps": steps,
            "mean-frames": self.mean_frames,
            "classes": list(self.blueprint.classes),
            "frame-length": size if isinstance(size, int) else list(size),
            "settings": self.grid.settings_json,
        }
        call |= {"other-weights": True} if self.blueprint.first_weights else {}
        call |= {SHARES_GPU: True} if self.grid.shares_gpu else {}

        def messages() -> Iterator[tuple[Message, Departure | None]]:
            while requests:
                client, handler, content, departure = requests.popleft()
                own = {"client": client, "handler": handler}
                content[CALL] = unchecked(ConfigRecord, call | own)
                yield Message(content, self.nodes[client], "train", group_id=str(number)), departure

        asked = [(request.client, request.handler) for request in requests]
        self.awaited = asked[0] if asked else None  # some grids wait at once
        stream = self.grid.arrivals(messages())
        for self.awaited in asked:
            arrival, self.awaited = next(stream), None
            message, sent, client, at_s, owed = arrival
            about = entries_of(message.content[CALL])
            (self.stateful.add if about["stateful"] else self.stateful.discard)(client)
            if sent.departure and at_s < math.inf and not owed:
                self.trained.add(client)
            heard: Any = message.content.get(HEARD, {})
            known = {key: about[key] for key in ("client", "frames", "relative_size")}
            yield arrival, {**known, **heard, **unpack(message.content)}

    def state(self) -> dict[str, Any]:
        """Between rounds, and but for what the clients hold."""
        in_flight = [
            (*flight, (client, work, [Event(*each).completed() for each in events]))
            for *flight, (client, work, events) in self.in_flight
        ]
        calls = {"in_flight": in_flight, "flights": self.flights}
        return {"trained": self.trained, "calls": calls, "selector": self.selector.state}

    def load_state(self, state: Mapping[str, Any]) -> None:
        vars(self).update(
            all_moved(state.get("calls", {}), self.blueprint.device), trained=state["trained"]
        )
        self.selector.state |= state.get("selector", {})

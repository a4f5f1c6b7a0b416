"""A round as a strategy sees it: who takes part, the time and the channel, and how to ask."""

import copy
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from flwr.app import RecordDict

from flower_amc.clock import Waiting
from flower_amc.gpu import later
from flower_amc.link import Transmission
from flower_amc.randomness import uniform
from flower_amc.strategy.federation import Federation, Replies, Reply, Request
from flower_amc.strategy.payloads import Received, pack, to_record
from flower_amc.strategy.selection import BY_CHANNEL


class Late(Exception):
    """The reply that `ask` waited for missed the deadline. Uncaught, it ends the round."""


def progress_at(number: int, rounds: float, step: int, steps: int) -> float:
    """How far through the run a step of a round is, from 0 to 1."""
    return min(1.0, (number - 1 + step / steps) / rounds)


class Round:
    def __init__(self, federation: Federation, number: int, steps: int, scoring: bool = False):
        self.number, self.steps = number, steps
        self.federation, self.scoring = federation, scoring
        self._settings = federation.blueprint.settings
        self._asked: Counter[int] = Counter()
        self._late: set[int] = set()

    def progress(self, step: int = 0) -> float:
        return progress_at(self.number, self.federation.rounds, step, self.steps)

    @property
    def messages_sent(self) -> int:
        return self._asked.total()

    @property
    def now(self) -> float:
        """Simulated seconds since the run began, as far as the replies read so far."""
        return self.federation.grid.clock.now

    def log(self, **numbers: Any) -> None:
        """Each becomes a column of the history, with its mean since the row before."""
        for name, value in {} if self.scoring else numbers.items():
            if isinstance(value, torch.Tensor) and value.numel() == 1:
                value = later(value.detach().clone())
            if not (name.isidentifier() and isinstance(value, Real | np.bool_)):
                raise ValueError(f"log takes single numbers with plain names, and {name!r} is none")
            self.federation.logged.append((name, value))

    def gain(self, client: int, hop: str = "uplink") -> float:
        """What a message sent to it now, or the reply, will meet: its SNR over the hop's own."""
        client = self._index(client)
        at_s = self.federation.grid.clock.next_start_s(client)
        return self._next(hop, self._asked[client], at_s).gains(range(client, client + 1)).item()

    def _next(self, hop: str, earlier: int, at_s: float) -> Transmission:
        if hop not in self._settings.hops:
            raise ValueError(f"hop must be one of {', '.join(self._settings.hops)}, not {hop!r}")
        return Transmission(self._settings, hop, 0, f"{self.number}.{earlier + 1}", at_s=at_s)

    def _index(self, client: int) -> int:
        if not 0 <= client < self._settings.clients:
            raise ValueError(f"there is no client {client} among {self._settings.clients}")
        return int(client)

    def assign(
        self, client: int, power_mw: float | None = None, share: float | None = None
    ) -> None:
        """Its transmit power and its own share of the uplink's band, for the rest of the round."""
        self.federation.grid.clock.band.assign(self._index(client), power_mw, share)

    def is_in(self, client: int) -> bool:
        """False while a client has dropped out."""
        dropout = self._settings.dropout
        return not dropout or uniform(self._settings.seed, "out", self.number, client) >= dropout

    def _choose(self, count: int, can: Callable[[int], bool], candidates: int) -> list[int]:
        def gains() -> np.ndarray:
            return self._next("uplink", 0, self.now).gains(range(self._settings.clients))

        selector = self.federation.selector
        selector = copy.deepcopy(selector) if self.scoring else selector
        return selector.choose(self.number, count, gains, can, candidates)

    @cached_property
    def clients(self) -> list[int]:
        """Those selected, less those that are out. Clients still at work keep their places."""
        return self.draw(self._settings.participants)

    def draw(self, count: int) -> list[int]:
        """As `clients`, for another number than `clients-per-round`."""
        busy, wanted = self.federation.busy(), min(count, self._settings.clients)
        chosen = self._choose(wanted - len(busy), lambda client: client not in busy, wanted)
        return [client for client in sorted(chosen) if self.is_in(client)]

    def next_client(self, after: int) -> int | None:
        """The next one round the ring that is in, if any is; or the one that the channel picks."""
        count = self._settings.clients
        if self._settings.selection in BY_CHANNEL:
            return next(
                iter(self._choose(1, self.is_in, count if self._settings.dropout else 1)), None
            )
        return next(filter(self.is_in, ((after + n) % count for n in range(1, count + 1))), None)

    def ask(self, client: int, handler: str, /, **payload: Any) -> Reply:
        """Call a handler of one client, over the link."""
        if client not in self._late:
            for reply in list(self._call([(client, payload)], handler, Waiting.ALONE)):
                return reply
        self._late.add(client)
        raise Late(f"client {client} missed the deadline")

    def ask_all(self, handler: str, /, **payload: Any) -> Iterator[Reply]:
        """Call it on all of this round's clients, in parallel. Replies come in their order."""
        once = {
            k: Received(to_record(v)) if isinstance(v, Mapping) else v for k, v in payload.items()
        }
        return self.ask_each(((client, once) for client in self.clients), handler)

    def ask_each(
        self, requests: Iterable[tuple[int, Mapping[str, Any]]], handler: str
    ) -> Iterator[Reply]:
        """The same, with a payload for each client. A reply names its `client` and its `frames`.

        Payloads are taken as they are now, and all are delivered, whether or not replies are read.
        A reply that misses the deadline is left out.
        """
        return self._call(requests, handler, Waiting.TOGETHER)

    def _call(
        self, requests: Iterable[tuple[int, Mapping[str, Any]]], handler: str, waiting: Waiting
    ) -> Iterator[Reply]:
        contents: list[tuple[int, RecordDict]] = []
        for client, payload in requests:
            contents.append(
                (self._index(client), pack(payload, contents[-1][1] if contents else {}))
            )
        federation = self.federation
        federation.complete_call()
        senders = len(contents)
        if waiting is Waiting.ALONE and not federation.takes_turns:  # they work side by side
            senders = len(vars(self).get("clients", ())) or self._settings.participants
        timed = deque(self._requests(contents, handler, senders, waiting))
        arrivals = federation.exchange(timed, self.number, self.steps)
        federation.latest = Replies(reply for each, reply in arrivals if each.at_s < math.inf)
        return federation.latest

    def send(self, client: int, handler: str, /, **payload: Any) -> None:
        """Call a handler without waiting. `arrivals` gives the reply, in this round or a later."""
        federation, unsent = self.federation, self.federation.unsent
        contents = [(self._index(client), pack(payload, unsent[-1].content if unsent else {}))]
        if federation.latest:
            federation.complete_call()
        senders = max(self._settings.participants, len(federation.in_flight) + len(unsent) + 1)
        unsent += self._requests(contents, handler, senders, Waiting.NOT)
        federation.unsent_in = self.number, self.steps

    def arrivals(self) -> Iterator[Reply]:
        """The replies to `send`, by the clock, until none is in flight or the deadline comes."""
        return iter(self.federation.next_arrival, None)

    def _requests(
        self, contents: list[tuple[int, RecordDict]], handler: str, senders: int, waiting: Waiting
    ) -> list[Request]:
        clients, clock = [client for client, _ in contents], self.federation.grid.clock
        self._asked.update(clients)
        timed = (
            [None] * len(clients) if self.scoring else clock.departures(clients, senders, waiting)
        )
        return [
            Request(client, handler, content, departure)
            for (client, content), departure in zip(contents, timed, strict=True)
        ]

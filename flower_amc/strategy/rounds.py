"""A round as a strategy sees it: who takes part, and how to ask them."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict

from flower_amc.channel.arrays import entries_of, unchecked
from flower_amc.channel.grid import HEARD, ChannelGrid
from flower_amc.channel.marks import OWN
from flower_amc.models import Blueprint
from flower_amc.randomness import generator, uniform
from flower_amc.strategy.payloads import Received, pack, to_record, unpack

CALL = f"{OWN}call"

Reply = dict[str, Any]


def progress_at(number: int, rounds: int, step: int, steps: int) -> float:
    """How far through the run a step of a round is, from 0 to 1."""
    return (number - 1 + step / steps) / rounds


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
    rounds: int
    mean_frames: float  # training frames a client
    trained: set[int] = field(default_factory=set)
    stateful: set[int] = field(default_factory=set)  # those with something in their Context
    latest: Replies | None = None
    awaited: tuple[int, str] | None = None  # the client whose reply is next, and its handler

    def complete_call(self) -> None:
        """Engines read ahead by different amounts, so a call is finished before the next."""
        latest, self.latest = self.latest, None
        if latest:
            latest.complete()


class Round:
    def __init__(self, federation: Federation, number: int, steps: int, scoring: bool = False):
        self.number, self.steps = number, steps
        self.federation, self.scoring = federation, scoring
        self._settings = federation.blueprint.settings

    def progress(self, step: int = 0) -> float:
        return progress_at(self.number, self.federation.rounds, step, self.steps)

    def is_in(self, client: int) -> bool:
        """False while a client has dropped out."""
        dropout = self._settings.dropout
        return not dropout or uniform(self._settings.seed, "out", self.number, client) >= dropout

    @cached_property
    def clients(self) -> list[int]:
        """Those drawn for this round, less those that are out. It can be empty."""
        settings = self._settings
        rng = generator(settings.seed, "chosen", self.number)
        drawn = rng.choice(settings.clients, settings.participants, replace=False).tolist()
        return [client for client in sorted(drawn) if self.is_in(client)]

    def next_client(self, after: int) -> int | None:
        """The next one round the ring that is in, if any is."""
        count = self._settings.clients
        return next(filter(self.is_in, ((after + n) % count for n in range(1, count + 1))), None)

    def ask(self, client: int, handler: str, /, **payload: Any) -> Reply:
        """Call a handler of one client, over the link."""
        (reply,) = self.ask_each([(client, payload)], handler)
        return reply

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
        """
        contents: deque[tuple[int, RecordDict]] = deque()
        for client, payload in requests:
            contents.append((client, pack(payload, contents[-1][1] if contents else {})))
        self.federation.complete_call()
        self.federation.latest = Replies(self._exchange(contents, handler))
        return self.federation.latest

    def _exchange(self, contents: deque[tuple[int, RecordDict]], handler: str) -> Iterator[Reply]:
        federation = self.federation
        call: dict[str, Any] = {
            "handler": handler,
            "round": self.number,
            "rounds": federation.rounds,
            "steps": self.steps,
            "mean-frames": federation.mean_frames,
            "classes": list(federation.blueprint.classes),
            "frame-length": federation.blueprint.frame_length,
            "settings": federation.grid.settings_json,
        }

        def messages() -> Iterator[Message]:
            while contents:
                client, content = contents.popleft()
                content[CALL] = unchecked(ConfigRecord, {**call, "client": int(client)})
                yield Message(content, federation.nodes[client], "train", group_id=str(self.number))

        clients = [client for client, _ in contents]
        federation.awaited = (clients[0], handler) if clients else None  # some grids wait at once
        stream = federation.grid.stream(messages())
        for client in clients:
            federation.awaited = client, handler
            message, federation.awaited = next(stream), None
            about = entries_of(message.content[CALL])
            client = about["client"]
            (federation.stateful.add if about["stateful"] else federation.stateful.discard)(client)
            if not self.scoring:
                federation.trained.add(client)
            heard: Any = message.content.get(HEARD, {})
            known = {key: about[key] for key in ("client", "frames", "relative_size")}
            yield {**known, **heard, **unpack(message.content)}

"""The server's half of the channel wrapper."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from flower_amc.channel.arrays import record_holding, values_of
from flower_amc.channel.marks import MARKS, Mark, marks_of
from flower_amc.channel.mod import LEDGER, STAMP
from flower_amc.channel.transmission import flat_floats, restored
from flower_amc.errors import RunError
from flower_amc.link import Usage, open_link
from flower_amc.link.air_sum import AirSum
from flower_amc.randomness import generator
from flower_amc.settings import HOPS, Settings

HEARD = "channel.heard"

Broadcasts = dict[str, object]  # a message's broadcast records, by name


class ChannelGrid(Grid):
    """Wraps a Grid: stamps each message, keeps the ledger, and raises on a client's error.

    `clients` maps node ids to client indices; without it, a client uses its `partition-id`.
    """

    def __init__(
        self, grid: Grid, settings: Settings, clients: Mapping[int, int] | None = None
    ) -> None:
        self.inner, self.settings, self.clients = grid, settings, clients or {}
        self.ledger = dict.fromkeys(HOPS, Usage())
        self.settings_json = settings.model_dump_json()
        self._pushed: dict[str, Broadcasts] = {}
        self.begin_round(0)

    def begin_round(self, number: int) -> None:
        """Key the noise by this round, so that it does not depend on the rounds before."""
        self._round = number
        self._exchanges: Counter[int] = Counter()  # by node
        self._broadcasts: dict[str, tuple[object, Usage]] = {}  # by name: record, cost so far

    def stream(
        self, messages: Iterable[Message], timeout: float | None = None
    ) -> Iterator[Message]:
        """Replies in the order of their messages, a few at a time where the engine can."""
        sent: deque[Broadcasts] = deque()

        def stamped() -> Iterator[Message]:
            for message in messages:
                sent.append(self._stamp(message))
                yield message

        if timeout is None and hasattr(self.inner, "stream"):
            replies = self.inner.stream(stamped())
        else:
            replies = self._all_in_order(list(stamped()), timeout)
        return self._summed_in_air(self._book(reply, sent.popleft()) for reply in replies)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return list(self.stream(messages, timeout))

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        broadcasts = [self._stamp(message) for message in messages]
        ids = list(self.inner.push_messages(messages))
        self._pushed.update(zip(ids, broadcasts, strict=True))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        booked = [
            self._book(reply, self._pushed.pop(reply.metadata.reply_to_message_id))
            for reply in self.inner.pull_messages(message_ids)
        ]
        if any(Mark.AIR_SUM in marks_of(reply.content).values() for reply, _ in booked):
            raise RunError("Replies that add up in the air need send_and_receive.")
        return list(self._summed_in_air(booked))

    def _stamp(self, message: Message) -> Broadcasts:
        node = message.metadata.dst_node_id
        self._exchanges[node] += 1
        moment = f"{self._round}.{self._exchanges[node]}"
        stamp = ConfigRecord({"settings": self.settings_json, "moment": moment})
        if node in self.clients:
            stamp["client"] = self.clients[node]
        # A new RecordDict, as strategies put the same one in many messages.
        content = message.content = RecordDict({**message.content, STAMP: stamp})
        return {name: content[name] for name, m in marks_of(content).items() if m == Mark.BROADCAST}

    def _all_in_order(self, messages: list[Message], timeout: float | None) -> list[Message]:
        nodes = [message.metadata.dst_node_id for message in messages]
        by_node: dict[int, deque[Message]] = {node: deque() for node in nodes}
        replies = list(self.inner.send_and_receive(messages, timeout=timeout))
        if len(replies) < len(messages):
            raise RunError(f"{len(messages) - len(replies)} clients did not reply in time.")
        for reply in replies:
            if reply.has_error():
                raise self._failure(reply)
            by_node[reply.metadata.src_node_id].append(reply)
        return [by_node[node].popleft() for node in nodes]

    def _failure(self, reply: Message) -> RunError:
        node = reply.metadata.src_node_id
        who = f"Client {self.clients[node]}" if node in self.clients else f"Node {node}"
        return RunError(f"{who} failed: {reply.error.reason}")

    def _book(self, reply: Message, broadcasts: Broadcasts) -> tuple[Message, int]:
        """Move a reply's costs to the ledger. Returns the reply and its client's index."""
        if reply.has_error():
            raise self._failure(reply)
        if LEDGER not in reply.content:
            raise RunError("A reply went round the link: add channel_mod to the ClientApp's mods.")
        entries: Any = dict(reply.content.pop(LEDGER))
        client = entries.pop("client")
        for key in sorted(entries):
            hop, _, name = key.partition(":")
            usage = Usage(*entries[key])
            if hop == "downlink" and name in broadcasts:
                record, booked = self._broadcasts.get(name, (None, Usage()))
                booked = booked if record is broadcasts[name] else Usage()
                usage = usage.beyond(booked)
                self._broadcasts[name] = broadcasts[name], booked.plus(usage)
            self.ledger[hop] = self.ledger[hop].plus(usage)
        return reply, client

    def _summed_in_air(self, replies: Iterable[tuple[Message, int]]) -> Iterator[Message]:
        """Take out the records that add up in the air. The last reply carries their sum."""
        hop, seed = self.settings.uplink, self.settings.seed
        sums: dict[str, tuple[AirSum, Mapping[str, Any]]] = {}
        held = None
        for reply, client in replies:
            moment = f"{self._round}.{self._exchanges[reply.metadata.src_node_id]}"
            marks = marks_of(reply.content)
            reply.content.pop(MARKS, None)
            for name in [name for name, kind in marks.items() if kind == Mark.AIR_SUM]:
                record: Any = reply.content.pop(name)
                arrays = values_of(record)
                if name not in sums:
                    places = range(len(hop.client_distances_m[: self.settings.clients]) or 1)
                    farthest = min((open_link(hop, at) for at in places), key=lambda x: x.snr)
                    sums[name] = AirSum(farthest), arrays
                rng = generator(seed, "air", moment, client)
                floats = list(flat_floats(arrays).values())
                heard = sums[name][0].add(floats, open_link(hop, client), rng)
                reply.content[HEARD] = ConfigRecord({"heard": heard})
            if held is not None:
                yield held
            held = reply if sums else None
            if held is None:
                yield reply
        if held is None:
            return
        for name, (air, like) in sums.items():
            flats, usage = air.receive(generator(seed, "air", moment, name))
            self.ledger["uplink"] = self.ledger["uplink"].plus(usage)
            if flats:
                total = restored(like, list(flat_floats(like)), flats)
                held.content[name] = record_holding(total)
        yield held

    def get_node_ids(self) -> Iterable[int]:
        return self.inner.get_node_ids()

    def set_run(self, run: Any) -> None:
        self.inner.set_run(run)

    @property
    def run(self) -> Any:
        return self.inner.run

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        return self.inner.create_message(*args, **kwargs)

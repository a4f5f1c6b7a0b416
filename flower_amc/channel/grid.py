"""The server's half of the channel wrapper."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from flower_amc.channel.arrays import entries_of, record_holding, tensors_of, unchecked
from flower_amc.channel.broadcasts import Broadcast, Broadcasts
from flower_amc.channel.marks import MARKS, OWN, Mark, marked, marks_of
from flower_amc.channel.mod import STAMP, take_events
from flower_amc.channel.passage import with_marks
from flower_amc.errors import RunError
from flower_amc.link import Ledger, Transmission, open_link
from flower_amc.link.air_sum import AirSum
from flower_amc.link.coding import Tensors
from flower_amc.link.kinds import farthest_client
from flower_amc.randomness import generator
from flower_amc.settings import Settings
from flower_amc.threads import computing

HEARD = f"{OWN}heard"


class _Sent(NamedTuple):
    time: str
    broadcasts: dict[str, Broadcast]  # by the name of their record


class ChannelGrid(Grid):
    """Wraps a Grid: stamps each message, keeps the ledger, and raises on a client's error.

    `clients` maps node ids to client indices; without it, a client uses its `partition-id`.
    `classes` is the range of a record named "labels".
    """

    def __init__(
        self,
        grid: Grid,
        settings: Settings,
        clients: Mapping[int, int] | None = None,
        classes: int = 0,
    ) -> None:
        self.inner, self.settings, self.clients = grid, settings, clients or {}
        self.classes, self.ledger = classes, Ledger()
        self.settings_json = settings.model_dump_json()
        self._pushed: dict[str, _Sent] = {}
        self._residuals: dict[str, Tensors] = {}  # of broadcasts under error feedback, by name
        self.begin_round(0)

    def begin_round(self, number: int) -> None:
        """Key the noise by this round, so that it does not depend on the rounds before."""
        self._round = number
        self._exchanges: Counter[int] = Counter()  # by node
        self._broadcasts = Broadcasts(number, self._residuals)
        self.ledger.begin_round()

    def state(self) -> dict[str, Any]:
        return {"ledger": self.ledger.state(), "residuals": self._residuals}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.ledger.load_state(state["ledger"])
        self._residuals.update(state["residuals"])

    def stream(
        self, messages: Iterable[Message], timeout: float | None = None
    ) -> Iterator[Message]:
        """Replies in the order of their messages, a few at a time where the engine can."""
        sent: deque[_Sent] = deque()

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
        sent = [self._stamp(message) for message in messages]
        ids = list(self.inner.push_messages(messages))
        self._pushed.update(zip(ids, sent, strict=True))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        booked = [
            self._book(reply, self._pushed.pop(reply.metadata.reply_to_message_id))
            for reply in self.inner.pull_messages(message_ids)
        ]
        if any(marked(reply.content, Mark.AIR_SUM) for reply, *_ in booked):
            raise RunError("Replies that add up in the air need send_and_receive.")
        return list(self._summed_in_air(booked))

    def _stamp(self, message: Message) -> _Sent:
        node = message.metadata.dst_node_id
        self._exchanges[node] += 1
        sent = _Sent(f"{self._round}.{self._exchanges[node]}", {})
        stamp: Any = {"settings": self.settings_json, "time": sent.time, "classes": self.classes}
        if node in self.clients:
            stamp["client"] = self.clients[node]
        # A new RecordDict, as strategies put the same one in many messages.
        content: Any = dict(entries_of(message.content))
        for name in marked(message.content, Mark.BROADCAST):
            to_all = Transmission(self.settings, "downlink", 0, name=name)
            to_all = with_marks(to_all, content[name], marks_of(message.content)[name])
            broadcast = sent.broadcasts[name] = self._broadcasts.of(content[name], to_all)
            stamp[f"broadcast:{name}"] = broadcast.key
            if broadcast.with_feedback is not None:
                content[name] = broadcast.with_feedback
        message.content = unchecked(RecordDict, content | {STAMP: unchecked(ConfigRecord, stamp)})
        return sent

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

    def _book(self, reply: Message, sent: _Sent) -> tuple[Message, int, str]:
        """Move a reply's events to the ledger. Returns it with its client and its time."""
        if reply.has_error():
            raise self._failure(reply)
        client, events = take_events(reply.content)
        for event in events:
            shared = event.hop == "downlink" and sent.broadcasts.get(event.name)
            self.ledger.book(shared.share_of(event) if shared else event)
        return reply, client, sent.time

    def _summed_in_air(self, replies: Iterable[tuple[Message, int, str]]) -> Iterator[Message]:
        """Take out the records that add up in the air. The last reply carries their sum."""
        hop, seed = self.settings.uplink, self.settings.seed
        sums: dict[str, tuple[AirSum, int]] = {}  # each with its first sender
        held = None
        for reply, client, time in replies:
            for name in marked(reply.content, Mark.AIR_SUM):
                if name not in sums:
                    farthest = open_link(hop, farthest_client(hop, self.settings.clients))
                    sums[name] = AirSum(farthest), client
                tensors, rng = (
                    tensors_of(reply.content.pop(name)),
                    generator(seed, "air", time, client),
                )
                with computing(1):  # the other cores are training the clients still to come
                    heard = sums[name][0].add(tensors, open_link(hop, client), rng)
                reply.content[HEARD] = ConfigRecord({"heard": heard})
            reply.content.pop(MARKS, None)
            if held is not None:
                yield held
            held = reply if sums else None
            if held is None:
                yield reply
        if held is None:
            return
        for name, (air, client) in sums.items():
            key = f"air/{time}/{name}"
            total, event = air.receive(
                Transmission(self.settings, "uplink", client, time, name, own_key=key)
            )
            self.ledger.book(event)
            if total:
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

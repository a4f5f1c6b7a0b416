"""The server's half of the channel wrapper."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from flower_amc.channel.arrays import (
    array_records,
    entries_of,
    move_arrays,
    record_holding,
    tensors_of,
    unchecked,
)
from flower_amc.channel.booking import Arrival, Books, Sent
from flower_amc.channel.broadcasts import Broadcasts
from flower_amc.channel.marks import MARKS, OWN, SHARES_GPU, Mark, marked, marks_of
from flower_amc.channel.mod import STAMP
from flower_amc.channel.passage import with_marks
from flower_amc.clock import Clock, Departure, Waiting
from flower_amc.errors import RunError
from flower_amc.link import Transmission
from flower_amc.link.air_sum import AirSums
from flower_amc.link.coding import Tensors
from flower_amc.settings import Settings

HEARD = f"{OWN}heard"
_HOST = torch.device("cpu")


class ChannelGrid(Grid):
    """Wraps a Grid: stamps each message, keeps the ledger and the clock, and raises on an error.

    `clients` maps node ids to client indices; without it, a client uses its `partition-id`.
    `classes` is the range of a record named "labels". Replies arrive on `device`.
    """

    timeout: float | None = None  # real seconds, of a call that gives none

    def __init__(
        self,
        grid: Grid,
        settings: Settings,
        clients: Mapping[int, int] | None = None,
        classes: int = 0,
        device: torch.device = _HOST,
    ) -> None:
        if isinstance(grid, ChannelGrid):
            raise RunError("This app puts itself on a link: leave --link out.")
        self.inner, self.settings, self.clients = grid, settings, clients or {}
        self.classes, self.books = classes, Books(Clock(settings))
        self.ledger, self.clock = self.books.ledger, self.books.clock
        self.device = device
        self.shares_gpu = device != _HOST and getattr(grid, "shares_memory", False)
        self.settings_json = settings.model_dump_json()
        self._pushed: dict[str, Sent] = {}
        self._residuals: dict[str, Tensors] = {}  # of broadcasts under error feedback, by name
        self.begin_round(0)

    def begin_round(self, number: int) -> None:
        """Key the noise by this round, so that it does not depend on the rounds before."""
        self._round = number
        self._exchanges: Counter[int] = Counter()  # by node
        self._broadcasts = Broadcasts(number, self._residuals)
        self.ledger.begin_round()
        self.clock.begin_round()

    def state(self) -> dict[str, Any]:
        return {
            "ledger": self.ledger.state(),
            "clock": self.clock.state(),
            "residuals": self._residuals,
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.ledger.load_state(state["ledger"])
        self.clock.load_state(state.get("clock"))
        self._residuals.update(state["residuals"])

    def stream(
        self, messages: Iterable[Message], timeout: float | None = None
    ) -> Iterator[Message]:
        """The replies that meet the deadline, in the order of their messages."""
        messages = list(messages)
        arrivals = self.arrivals(zip(messages, self._departures(messages), strict=True), timeout)
        return (arrival.reply for arrival in arrivals if arrival.at_s < math.inf)

    def arrivals(
        self, messages: Iterable[tuple[Message, Departure | None]], timeout: float | None = None
    ) -> Iterator[Arrival]:
        """All replies with their times, a few at a time where the engine can."""
        sent, timeout = deque[Sent](), self.timeout if timeout is None else timeout

        def stamped() -> Iterator[Message]:
            for message, departure in messages:
                sent.append(self._stamp(message, departure))
                yield message

        if timeout is None and hasattr(self.inner, "stream"):
            replies = self.inner.stream(stamped())
        else:
            replies = self._all_in_order(list(stamped()), timeout)
        pairs = ((self._checked(reply), sent.popleft()) for reply in replies)
        return self._summed_in_air(self.books.entered(pairs))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return list(self.stream(messages, timeout))

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        sent = list(map(self._stamp, messages, self._departures(messages)))
        ids = list(self.inner.push_messages(messages))
        self._pushed.update(zip(ids, sent, strict=True))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = map(self._checked, self.inner.pull_messages(message_ids))
        pairs = ((each, self._pushed.pop(each.metadata.reply_to_message_id)) for each in replies)
        booked = list(self.books.entered(pairs))
        if any(marked(reply.content, Mark.AIR_SUM) for reply, *_ in booked):
            raise RunError("Replies that add up in the air need send_and_receive.")
        return [arrival.reply for arrival in self._summed_in_air(booked)]

    def _departures(self, messages: list[Message]) -> list[Departure]:
        """An app that knows nothing of rounds: each call is one."""
        if not self._round:
            self.clock.end_round()
            self.clock.begin_round()
            self._broadcasts.forget()
        nodes = [message.metadata.dst_node_id for message in messages]
        return self.clock.departures(
            [self.clients.get(n, n) for n in nodes], len(nodes), Waiting.TOGETHER
        )

    def _stamp(self, message: Message, departure: Departure | None) -> Sent:
        node, to_all = message.metadata.dst_node_id, marked(message.content, Mark.BROADCAST)
        self._exchanges[node] += 1
        sent = Sent(f"{self._round}.{self._exchanges[node]}", {}, None)
        stamp: Any = {
            "settings": self.settings_json,
            "exchange": sent.exchange,
            "classes": self.classes,
        }
        if node in self.clients:
            stamp["client"] = self.clients[node]
        if self.shares_gpu:
            stamp[SHARES_GPU] = True
        # A new RecordDict, as strategies put the same one in many messages.
        content: Any = dict(entries_of(message.content))
        for name in to_all:
            shared = Transmission(self.settings, "downlink", 0, name=name)
            shared = with_marks(shared, content[name], marks_of(message.content)[name])
            broadcast = sent.broadcasts[name] = self._broadcasts.of(content[name], shared)
            stamp[f"broadcast:{name}"] = broadcast.key
            if broadcast.with_feedback is not None:
                content[name] = broadcast.with_feedback
        if departure:
            has_news = len(array_records(message.content)) > len(to_all)
            keys = [broadcast.key for broadcast in sent.broadcasts.values()]
            start_s = self.clock.start_s(departure, has_news, keys)
            sent = sent._replace(departure=departure._replace(start_s=start_s))
            stamp |= {"at-s": start_s, "power-mw": departure.slot.power_mw or 0.0}
        message.content = unchecked(RecordDict, content | {STAMP: unchecked(ConfigRecord, stamp)})
        return sent

    def _all_in_order(self, messages: list[Message], timeout: float | None) -> list[Message]:
        nodes = [message.metadata.dst_node_id for message in messages]
        by_node: dict[int, deque[Message]] = {node: deque() for node in nodes}
        replies = list(self.inner.send_and_receive(messages, timeout=timeout))
        if len(replies) < len(messages):
            raise RunError(f"{len(messages) - len(replies)} clients did not reply in time.")
        for reply in replies:
            by_node[reply.metadata.src_node_id].append(self._checked(reply))
        return [by_node[node].popleft() for node in nodes]

    def _checked(self, reply: Message) -> Message:
        if not reply.has_error():
            move_arrays(reply.content, self.device)
            return reply
        node = reply.metadata.src_node_id
        who = f"Client {self.clients[node]}" if node in self.clients else f"Node {node}"
        raise RunError(f"{who} failed: {reply.error.reason}")

    def _summed_in_air(self, arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
        """Take out the records that add up in the air. The last reply carries their sum."""
        air, held = AirSums(self.settings), None
        for arrival in arrivals:
            content, (exchange, _, departure) = arrival.reply.content, arrival.sent
            is_late = arrival.at_s == math.inf
            for name in () if is_late else marked(content, Mark.AIR_SUM):
                if arrival.owed:
                    raise RunError("Replies that add up in the air must be waited for together.")
                at_s = departure.start_s or 0.0 if departure else 0.0
                own = Transmission(
                    self.settings, "uplink", arrival.client, exchange, name, at_s=at_s
                )
                heard = air.add(tensors_of(content.pop(name)), own)
                content[HEARD] = ConfigRecord({"heard": heard})
            content.pop(MARKS, None)
            if is_late or not air:
                yield arrival
                continue
            if held:
                yield held
            held = arrival
        if held:
            for total, event, senders in air.received(held.sent.exchange):
                self.ledger.book(event, senders)
                self.clock.send_together(senders, event.usage.seconds)
                if total:
                    held.reply.content[event.name] = record_holding(total)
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

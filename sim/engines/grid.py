"""An event-driven Grid: it waits on futures where Flower's polls every 0.1 s."""

import itertools
import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple, Protocol

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from sim.engines.host import FIRST_NODE_ID, Simulation
from sim.engines.private_names import (
    SERVER_NODE_ID,
    Run,
    become_part_of,
    set_message_id,
    unavailable,
)
from sim.engines.wire import Wire, array_bytes, from_wire, to_wire

_MOST_BYTES_IN_FLIGHT = 1 << 26  # beyond the two messages that each worker may always have
_MOST_IN_FLIGHT = 512
_LONGEST_WAIT_SECONDS = 3600.0  # at a time: a lock refuses an endless one
_EXPIRED = "The message is unknown, or its ttl ran out before its reply was pulled."

Delivery = tuple[int, str, Wire]  # node, kind of message, message


class Backend(Protocol):
    workers: int  # 0 if it works in the caller's thread
    shares_memory: bool  # with the server, so that a message's objects arrive as they are

    def submit(self, deliveries: list[Delivery]) -> list[Future[Wire]]: ...


class _Pushed(NamedTuple):
    reply: Future[Wire]
    expires: float  # on the wall clock


def _expiry(message: Message) -> float:
    return message.metadata.created_at + message.metadata.ttl


class EventGrid(Grid):
    def __init__(self, backend: Backend, simulation: Simulation) -> None:
        become_part_of(simulation.run_id)
        self._backend, self._run = backend, Run.create_empty(simulation.run_id)
        self.shares_memory = backend.shares_memory
        self._nodes = range(FIRST_NODE_ID, FIRST_NODE_ID + simulation.nodes)
        self._ids = map(str, itertools.count(1))
        self._pushed: dict[str, _Pushed] = {}
        self.client_failures, self.first_failure = 0, ""

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def _delivery(self, message: Message) -> Delivery:
        set_message_id(message, next(self._ids))
        return message.metadata.dst_node_id, message.metadata.message_type, to_wire(message)

    def _is_deliverable(self, message: Message) -> bool:
        node = message.metadata.dst_node_id
        if node in self._nodes and time.time() < _expiry(message):
            return True
        why = "its ttl has run out" if node in self._nodes else "there is no such node"
        logging.getLogger("flwr").error("A message to node %s is dropped: %s.", node, why)
        return False

    def _reply(self, wire: Wire) -> Message:
        reply = from_wire(wire)
        set_message_id(reply, next(self._ids))
        return reply

    def _note_failure(self, reply: Future[Wire]) -> None:
        """As it happens: the ServerApp may never pull it."""
        if not reply.exception() and (error := reply.result()[2]) is not None:
            self.client_failures += 1
            self.first_failure = self.first_failure or error.reason

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        sent = [
            (self._delivery(m), m.metadata.message_id, _expiry(m))
            for m in messages
            if self._is_deliverable(m)
        ]
        replies = self._backend.submit([delivery for delivery, _, _ in sent])
        for (_, key, expires), reply in zip(sent, replies, strict=True):
            self._pushed[key] = _Pushed(reply, expires)
            reply.add_done_callback(self._note_failure)
        return [key for _, key, _ in sent]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies, now = [], time.time()
        for key in dict.fromkeys(message_ids):
            if key not in self._pushed or self._pushed[key].expires <= now:
                self._pushed.pop(key, None)
                replies.append(unavailable(key, self._run.run_id, _EXPIRED))
            elif self._pushed[key].reply.done():
                replies.append(self._reply(self._pushed.pop(key).reply.result()))
        return replies

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """In the order of their messages."""
        ids, replies = self.push_messages(messages), {}
        end = time.time() + (math.inf if timeout is None else timeout)
        by_expiry = sorted(ids, key=lambda key: self._pushed[key].expires)
        for key in by_expiry:
            reply, expires = self._pushed[key]
            while not reply.done() and (left := min(end, expires) - time.time()) > 0:
                with suppress(TimeoutError):
                    reply.exception(min(left, _LONGEST_WAIT_SECONDS))
            if reply.done():  # in time, if it was the engine that kept the caller waiting
                self._pushed[key] = _Pushed(reply, math.inf)
            replies[key] = self.pull_messages([key])
        return [reply for key in ids for reply in replies[key]]

    def stream(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Replies in the order of their messages, with a bounded number in flight."""
        unsent = map(self._delivery, messages)
        in_flight: deque[Future[Wire]] = deque()
        window = least = max(1, 2 * self._backend.workers)
        largest = 1
        while True:
            if len(in_flight) <= max(window // 2, least - 1):
                deliveries = list(itertools.islice(unsent, max(0, window - len(in_flight))))
                largest = max([largest, *(array_bytes(wire) for _, _, wire in deliveries)])
                in_flight.extend(self._backend.submit(deliveries))
            if not in_flight:
                return
            reply = in_flight.popleft().result()
            if self._backend.workers:
                largest = max(largest, array_bytes(reply))
                window = max(least, min(_MOST_IN_FLIGHT, _MOST_BYTES_IN_FLIGHT // largest))
            yield self._reply(reply)


def server_context(simulation: Simulation) -> Context:
    return Context(simulation.run_id, SERVER_NODE_ID, {}, RecordDict(), dict(simulation.run_config))


def serve(server_app: ServerApp, backend: Backend, simulation: Simulation) -> None:
    server_app(EventGrid(backend, simulation), server_context(simulation))

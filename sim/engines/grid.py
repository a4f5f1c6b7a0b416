"""An event-driven Grid: it waits on futures where Flower's polls every 0.1 s."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Protocol

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from sim.engines.host import FIRST_NODE_ID, Host, Simulation
from sim.engines.private_names import SERVER_NODE_ID, Run, become_part_of, set_message_id
from sim.engines.wire import Records, Wire, array_bytes, from_wire, to_wire

_MOST_BYTES_IN_FLIGHT = 1 << 26  # beyond the two messages that each worker may always have
_MOST_IN_FLIGHT = 512

Delivery = tuple[int, str, Wire]  # node, kind of message, message


class Backend(Protocol):
    workers: int  # 0 if it works in the caller's thread

    def submit(self, deliveries: list[Delivery]) -> list[Future[Wire]]: ...


class Inline:
    """Calls the ClientApp in this process."""

    workers = 0

    def __init__(self, simulation: Simulation) -> None:
        self.host = Host(simulation)
        self.states: dict[int, Records] = {}

    def submit(self, deliveries: list[Delivery]) -> list[Future[Wire]]:
        futures: list[Future[Wire]] = []
        for node, _, wire in deliveries:
            reply, self.states[node] = self.host.handle(wire, self.states.get(node, {}))
            futures.append(Future())
            futures[-1].set_result(reply)
        return futures


class EventGrid(Grid):
    def __init__(self, backend: Backend, simulation: Simulation) -> None:
        become_part_of(simulation.run_id)
        self._backend, self._run = backend, Run.create_empty(simulation.run_id)
        self._nodes = range(FIRST_NODE_ID, FIRST_NODE_ID + simulation.nodes)
        self._ids = map(str, itertools.count(1))
        self._pushed: dict[str, Future[Wire]] = {}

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
        node = message.metadata.dst_node_id
        if node not in self._nodes:
            raise ValueError(f"There is no node {node}.")
        set_message_id(message, next(self._ids))
        return node, message.metadata.message_type, to_wire(message)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        sent = [(self._delivery(message), message.metadata.message_id) for message in messages]
        ids = [message_id for _, message_id in sent]
        self._pushed.update(zip(ids, self._backend.submit([d for d, _ in sent]), strict=True))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        ready = [key for key in message_ids if key in self._pushed and self._pushed[key].done()]
        return [from_wire(self._pushed.pop(key).result()) for key in dict.fromkeys(ready)]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        ids = self.push_messages(messages)
        wait([self._pushed[key] for key in ids], timeout)
        return self.pull_messages(ids)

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
            yield from_wire(reply)


def serve(server_app: ServerApp, backend: Backend, simulation: Simulation) -> None:
    config = dict(simulation.run_config)
    context = Context(simulation.run_id, SERVER_NODE_ID, {}, RecordDict(), config)
    server_app(EventGrid(backend, simulation), context)

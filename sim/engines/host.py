"""Runs a ClientApp for any node, wherever an engine puts it."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flwr.app import Context, Error, Message

from sim.engines.private_names import SERVER_NODE_ID, ErrorCode, become_part_of
from sim.engines.wire import Records, Wire, freeze, from_wire, thaw, to_wire

FIRST_NODE_ID = SERVER_NODE_ID + 1

Answer = Callable[[Message, Context], Message]  # a ClientApp, or one with a mod around it


@dataclass(frozen=True)
class Simulation:
    """What a run of any Flower app consists of, apart from its ServerApp."""

    load_client_app: Callable[[], Answer]
    nodes: int
    run_config: dict[str, Any]
    run_id: int = 1


class Host:
    def __init__(self, simulation: Simulation) -> None:
        become_part_of(simulation.run_id)
        self.simulation, self.app = simulation, simulation.load_client_app()

    def handle(self, wire: Wire, state: Records) -> tuple[Wire, Records]:
        """The reply and the node's new state. As in Flower, an exception is an error reply."""
        simulation, message = self.simulation, from_wire(wire)
        node = message.metadata.dst_node_id
        config: Any = {"partition-id": node - FIRST_NODE_ID, "num-partitions": simulation.nodes}
        context = Context(simulation.run_id, node, config, thaw(state), dict(simulation.run_config))
        try:
            return to_wire(self.app(message, context)), freeze(context.state)
        except Exception:
            code = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
            return error_reply(wire, code, traceback.format_exc()), state


def error_reply(wire: Wire, code: int, reason: str) -> Wire:
    error = Error(code, reason)
    return to_wire(Message(error, reply_to=from_wire((wire[0], {}, None))))

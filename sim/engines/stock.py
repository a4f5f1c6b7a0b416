"""Flower's own simulation engine: the reference that ours must equal."""

import logging
import threading
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from sim.engines.private_names import stop_flowers_telemetry
from sim.system.process import flower_logging_from


class _Interruptible:
    """A Grid whose wait ends with the engine. Flower's would poll for ever after Ctrl-C."""

    def __init__(self, grid: Grid, stopped: threading.Event) -> None:
        self._grid, self._stopped = grid, stopped
        self.get_node_ids = grid.get_node_ids

    def send_and_receive(self, messages: list[Message], timeout: Any = None) -> list[Message]:
        waiting, replies = set(self._grid.push_messages(messages)), []
        while waiting:
            for reply in self._grid.pull_messages(waiting):
                waiting.discard(reply.metadata.reply_to_message_id)
                replies.append(reply)
            if self._stopped.wait(0.1 if waiting else 0):
                raise SystemExit
        return replies


def run_on_flower(
    server_app: ServerApp, client_app: ClientApp, nodes: int, resources: dict[str, Any]
) -> None:
    from flwr.simulation import run_simulation

    stop_flowers_telemetry()
    stopped, outer = threading.Event(), ServerApp()

    @outer.main()
    def main(grid: Grid, context: Context) -> None:
        server_app(_Interruptible(grid, stopped), context)  # type: ignore[arg-type]

    with flower_logging_from(logging.ERROR):  # it warns that run_simulation is deprecated
        try:
            run_simulation(outer, client_app, nodes, backend_config={"client_resources": resources})
        finally:
            stopped.set()

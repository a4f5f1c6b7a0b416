"""The non-public names of Flower and Ray that the engines use. A test fails if one moves."""

import functools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import Error, Message, Metadata
from flwr.common.constant import SUPERLINK_NODE_ID as SERVER_NODE_ID
from flwr.common.constant import ErrorCode
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from sim.system.process import replaced

__all__ = ["SERVER_NODE_ID", "ErrorCode", "Run"]


def become_part_of(run_id: int) -> None:
    """Without this identity, `Message()` raises."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, SERVER_NODE_ID, 1


def set_message_id(message: Message, message_id: str) -> None:
    vars(message.metadata)["_message_id"] = message_id


def metadata_fields(message: Message) -> dict[str, Any]:
    return dict(vars(message.metadata))


def metadata_from(fields: dict[str, Any]) -> Metadata:
    metadata = Metadata.__new__(Metadata)
    vars(metadata).update(fields)
    return metadata


def unavailable(message_id: str, run_id: int, reason: str) -> Message:
    """What Flower's own link answers for a message that has expired, or that it does not know."""
    ends = SERVER_NODE_ID, SERVER_NODE_ID
    metadata = Metadata(
        run_id, f"no reply to {message_id}", *ends, message_id, "", time.time(), 0, "system"
    )
    error = Error(ErrorCode.MESSAGE_UNAVAILABLE, reason)
    return Message(metadata=metadata, error=error)  # type: ignore[call-overload]


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def stop_flowers_telemetry() -> None:
    """Unless it is asked for. Flower read that when imported, and sends from threads, later."""
    from flwr.supercore import telemetry

    telemetry.FLWR_TELEMETRY_ENABLED = os.environ.get("FLWR_TELEMETRY_ENABLED", "0")


@contextmanager
def old_server_calling_through(wrap: Callable[[Callable], Callable]) -> Iterator[None]:
    """Wraps the two functions by which Flower's old Server calls a round's clients."""
    from flwr.server import server

    with (
        replaced(server, "fit_clients", wrap(server.fit_clients)),
        replaced(server, "evaluate_clients", wrap(server.evaluate_clients)),
    ):
        yield


@contextmanager
def ray_in_this_environment() -> Iterator[None]:
    """For `ray.init`. Under `uv run`, it would have each worker build an environment anew."""
    from ray._private import ray_constants

    with replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
        yield


@contextmanager
def ray_kept_to_this_machine() -> Iterator[None]:
    """For `ray.init`: loopback only, and without the process that asks cloud metadata addresses.

    Ray read the environment when it was imported, which may have been before we set it.
    """
    from ray._private import node, ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    with (
        replaced(node.Node, "start_api_server", _nothing),
        replaced(node.Node, "start_monitor", _nothing),  # the autoscaler
        replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


@contextmanager
def ray_leaving_signals_to_us() -> Iterator[None]:
    """For `ray.init`: no SIGTERM handler, and processes that a signal to our group passes by.

    The driver aborts if they end before it has shut down.
    """
    from ray._private import services, utils

    apart = functools.partial(services.ConsolePopen, start_new_session=True)
    with (
        replaced(utils, "set_sigterm_handler", _nothing),
        replaced(services, "ConsolePopen", apart),
    ):
        yield


def shut_ray_down_at_once() -> None:
    """It would give its node a second to end, and then kill it all the same."""
    import ray
    from ray._private.node import Node

    kill = Node.kill_all_processes
    with replaced(Node, "kill_all_processes", lambda node, **_: kill(node, False, wait=True)):
        ray.shutdown()

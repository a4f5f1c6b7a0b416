"""The non-public names of Flower and Ray that the engines use. A test fails if one moves."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from flwr.app import Message, Metadata
from flwr.common.constant import SUPERLINK_NODE_ID as SERVER_NODE_ID
from flwr.common.constant import ErrorCode
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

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
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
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
        mock.patch.object(utils, "set_sigterm_handler"),
        mock.patch.object(services, "ConsolePopen", apart),
    ):
        yield

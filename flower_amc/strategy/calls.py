"""From a message's payload, through the handler that it names, to the reply's content."""

from collections.abc import Mapping
from typing import Any

from flwr.app import RecordDict

from flower_amc.errors import RunError, nearest
from flower_amc.strategy.client import Client
from flower_amc.strategy.payloads import pack


def handlers_of(kind: type) -> list[str]:
    """Any class's mark counts, so an override need not repeat it."""
    return [k for c in kind.__mro__ for k, v in vars(c).items() if hasattr(v, "is_handler")]


def answer(
    client: Client, name: str, payload: Mapping[str, Any], shares_gpu: bool = False
) -> RecordDict:
    kind = type(client)
    if not any(hasattr(vars(each).get(name), "is_handler") for each in kind.__mro__):
        raise RunError(
            f"{kind.__name__} has no @handler '{name}'.{nearest(name, handlers_of(kind))}"
        )
    return pack(getattr(client, name)(**payload) or {}, shares_gpu=shares_gpu)

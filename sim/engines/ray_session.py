"""Start Ray safely, or join a cluster."""

import contextlib
import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from flower_amc.errors import RunError
from sim.engines.private_names import ray_kept_to_this_machine

_TOKEN = secrets.token_hex(32)  # one a process: Ray's native code keeps the first that it reads


@dataclass(frozen=True)
class RayOptions:
    init_args: dict[str, Any] = field(default_factory=dict)
    client_resources: dict[str, float] = field(default_factory=dict)  # num_cpus, num_gpus

    @classmethod
    def at(cls, address: str | None) -> "RayOptions":
        return cls({"address": address} if address else {})


@contextlib.contextmanager
def ray_session(options: RayOptions) -> Iterator[None]:
    """Ray, until the block ends. A session that is already open is used, and left open."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    arguments: dict[str, Any] = {"address": "local", "logging_level": logging.ERROR}
    arguments |= options.init_args
    with contextlib.ExitStack() as stack:
        local = arguments["address"] == "local"
        if local:
            arguments.setdefault("include_dashboard", False)
            stack.enter_context(mock.patch.dict(os.environ, _local_environment()))
        import ray

        # Ray puts the working directory first on its workers' import path, so a sim.py there
        # would hide ours.
        empty = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(ray.shutdown)
        try:
            with (
                contextlib.chdir(empty),
                ray_kept_to_this_machine() if local else contextlib.nullcontext(),
            ):
                ray.init(**arguments)
        except Exception as error:
            raise RunError(f"Ray did not start: {error}") from error
        yield


def _local_environment() -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's switch for "bind to loopback"
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }

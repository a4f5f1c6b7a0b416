"""Start Ray safely, or join a cluster."""

import contextlib
import importlib.util
import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from flower_amc.errors import InputError, RunError
from sim.engines.private_names import (
    ray_in_this_environment,
    ray_kept_to_this_machine,
    ray_leaving_signals_to_us,
    shut_ray_down_at_once,
)
from sim.system.process import BRIEF_SPINNING, NO_TELEMETRY, environment, unless_chosen

_TOKEN = secrets.token_hex(32)  # one a process: Ray's native code keeps the first that it reads

# Workers take the jemalloc that Ray ships. Any purging brings back the page faults that it saves.
_JEMALLOC = {
    "RAY_LD_PRELOAD_ON_WORKERS": "1",
    "MALLOC_CONF": "dirty_decay_ms:-1,oversize_threshold:0,thp:always",
}

_WITHOUT_WAITING = {
    "RAY_worker_niceness": "0",  # Ray would run its workers at a low priority
    # A node tries its own store before that is up, and would then sleep for a second.
    "RAY_raylet_client_connect_timeout_milliseconds": "10",
    "RAY_raylet_client_num_connect_attempts": "1000",
    "RAY_enable_metrics_collection": "0",  # for a dashboard, which there is not
    "RAY_task_events_report_interval_ms": "0",
}

# Ray's agents outlive a killed driver by a minute. This ends them as soon as its pipe closes.
_WATCHDOG = """
import contextlib, sys, psutil
ours = [p for p in psutil.process_iter() if str(p.pid) in sys.argv[1:]]
sys.stdin.read()
for process in ours:
    with contextlib.suppress(psutil.Error):
        process.kill()
"""


@dataclass(frozen=True)
class RayOptions:
    init_args: dict[str, Any] = field(default_factory=dict)
    client_resources: dict[str, float] = field(default_factory=dict)  # num_cpus, num_gpus

    @classmethod
    def at(cls, address: str | None) -> "RayOptions":
        return cls({"address": address} if address else {})


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise InputError(
            "Ray is not installed: Flower leaves it out on Windows from Python 3.13, and "
            "everywhere from 3.15. Use --engine inline, which gives the same results."
        )


@contextlib.contextmanager
def _stops_deferred() -> Iterator[None]:
    """A half-started Ray cannot be shut down. Putting handlers back also ousts its own."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stops: list[int] = []
    kinds = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(kind, lambda number, _: stops.append(number)) for kind in kinds]
    try:
        yield
    finally:
        for kind, handler in zip(kinds, handlers, strict=True):
            signal.signal(kind, handler or signal.SIG_DFL)
        if stops:
            signal.raise_signal(stops[0])


@contextlib.contextmanager
def ray_session(options: RayOptions, jemalloc: bool = True) -> Iterator[None]:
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
            chosen = any(name in os.environ for name in _JEMALLOC)
            allocator = _JEMALLOC if jemalloc and not chosen else {}
            stack.enter_context(environment(allocator | _local_environment()))
        else:
            arguments.setdefault("runtime_env", {"env_vars": BRIEF_SPINNING})
        stack.enter_context(environment(unless_chosen(NO_TELEMETRY)))
        import ray

        # Ray puts the working directory first on its workers' import path, so a sim.py there
        # would hide ours.
        empty = stack.enter_context(tempfile.TemporaryDirectory())
        ending = stack.enter_context(contextlib.ExitStack())
        stack.callback(shut_ray_down_at_once)
        others = set(psutil.Process().children(recursive=True))
        with _stops_deferred():
            try:
                with (
                    contextlib.chdir(empty),
                    # It announces that later releases will not hide the GPU from a worker.
                    warnings.catch_warnings(action="ignore", category=FutureWarning),
                    ray_in_this_environment(),
                    ray_leaving_signals_to_us(),
                    ray_kept_to_this_machine() if local else contextlib.nullcontext(),
                ):
                    ray.init(**arguments)
            except Exception as error:
                raise RunError(f"Ray did not start: {error}") from error
            started = set(psutil.Process().children(recursive=True)) - others
            pids = [str(process.pid) for process in started]
            command = [sys.executable, "-P", "-c", _WATCHDOG, *pids]
            ending.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            )
        yield


def _local_environment() -> dict[str, str]:
    return unless_chosen(BRIEF_SPINNING | _WITHOUT_WAITING) | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's switch for "bind to loopback"
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }

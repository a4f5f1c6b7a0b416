"""How the driver calls one worker: through Ray, or over a pair of pipes on the same machine."""

import contextlib
import os
from multiprocessing.connection import Connection
from typing import Any

import ray

_SECONDS_BETWEEN_LOOKS = 1.0


class Line:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def call(self, name: str, *arguments: Any) -> Any:
        return ray.get(getattr(self._actor, name).remote(*arguments))


class PipeLine(Line):
    """The worker answers within one long task, as each of Ray's costs as much as a small step."""

    def __init__(self, actor: Any) -> None:
        (its_calls, calls), (replies, its_replies) = os.pipe(), os.pipe()
        self._calls = Connection(calls, readable=False)
        self._replies = Connection(replies, writable=False)
        paths = [f"/proc/{os.getpid()}/fd/{end}" for end in (its_calls, its_replies)]
        with Connection(its_calls), Connection(its_replies):  # until it has opened its own
            self._task = actor.listen.remote(*paths)
            self._reply()

    def call(self, name: str, *arguments: Any) -> Any:
        with contextlib.suppress(BrokenPipeError):
            self._calls.send((name, arguments))
        return self._reply()

    def _reply(self) -> Any:
        with contextlib.suppress(EOFError, OSError):
            # A process that the worker forked can keep the pipe open after its death.
            while not self._replies.poll(_SECONDS_BETWEEN_LOOKS):
                if ray.wait([self._task], timeout=0)[0]:
                    raise EOFError
            return self._replies.recv()
        return ray.get(self._task)  # which raises what ended it


def answer_calls(worker: object, calls_path: str, replies_path: str) -> None:
    with (
        Connection(os.open(calls_path, os.O_RDONLY), writable=False) as calls,
        Connection(os.open(replies_path, os.O_WRONLY), readable=False) as replies,
    ):
        replies.send("listening")
        while True:
            try:
                name, arguments = calls.recv()
            except EOFError:
                return
            replies.send(getattr(worker, name)(*arguments))

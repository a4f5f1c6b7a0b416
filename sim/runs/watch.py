"""Names a client that keeps a run waiting, and its handler."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from flower_amc.strategy.federation import Federation
from sim.system.progress import duration

PATIENCE_SECONDS = 60.0


@contextmanager
def watching(federation: Federation) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        awaited, since, due = None, 0.0, PATIENCE_SECONDS
        while not done.wait(PATIENCE_SECONDS / 10):
            if federation.awaited is not awaited:
                awaited, since = federation.awaited, time.monotonic()
            elif awaited and (waited := time.monotonic() - since) >= due:
                client, handler = awaited
                line = f"Client {client} has not answered '{handler}' for {duration(waited)}."
                print(line, file=sys.stderr, flush=True)
                due = 2 * waited  # for later calls too: this method's may simply be long

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()

"""Progress with the time left: bars in a terminal, a few plain lines in a log."""

import sys
import time
from collections.abc import Callable
from typing import Self

from rich import progress as bars
from rich.console import Console

Advance = Callable[[float, float, str], None]  # work done, work in all, a note

_FIRST_LINE_SECONDS = 10.0
_MOST_SECONDS_APART = 600.0


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Progress:
    def __init__(self, shown: bool = True) -> None:
        self.shown, console = shown, Console(stderr=True)
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(20),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
            bars.TextColumn("{task.fields[note]}", markup=False),
            console=console,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not (shown and console.is_terminal),
        )

    def __enter__(self) -> Self:
        if not self.bars.disable:
            self.bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def say(self, line: str) -> None:
        if not self.bars.disable:
            self.bars.console.print(line, markup=False, highlight=False)
        elif self.shown:
            print(line, file=sys.stderr, flush=True)

    def task(self, name: str) -> Advance:
        bar = self.bars.add_task(name, total=None, note="starting")
        first: list[float] = []  # time and work at the first call
        due = _FIRST_LINE_SECONDS

        def advance(done: float, total: float, note: str) -> None:
            nonlocal due
            if not self.bars.disable:
                self.bars.update(bar, completed=done, total=total, note=note)
                return
            first[:] = first or [time.monotonic(), done]
            elapsed = time.monotonic() - first[0]
            if done >= total:
                self.say(f"{name}: done, {note}")
            elif elapsed >= due and done > first[1]:
                due = elapsed + min(elapsed, _MOST_SECONDS_APART)
                left = duration(elapsed * (total - done) / (done - first[1]))
                self.say(f"{name}: {100 * done / total:.0f} %, {note}, about {left} left")

        return advance

"""What all commands share: options, JSON output, and errors as one message and an exit code."""

import contextlib
import functools
import io
import itertools
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from flower_amc.errors import InputError, RunError
from flower_amc.plugins import explain
from flower_amc.run_state import own_run_state
from sim.engines import ENGINES
from sim.system.process import take_over_process

HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
PATH = click.Path(path_type=Path)

_NOT_FINITE = re.compile(r"(NaN|-?Infinity)$")  # a piece that is text ends in a quote

Command = Callable[..., Any]


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda c, option: option(c), reversed(options), command)


set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting."
)
over_option = click.option(
    "--over", multiple=True, metavar="KEY=A,B,C", help="Vary a setting. Repeat for more axes."
)
out_option = click.option("--out", type=PATH, help="A new or empty folder. [default: under runs/]")
engine_options = together(
    click.option("--engine", type=click.Choice(ENGINES), default="ray", show_default=True),
    click.option("--ray-address", metavar="HOST:PORT", help="Join this Ray cluster."),
)


def changes_from(assignments: Sequence[str], **shortcuts: str | None) -> dict[str, Any]:
    from flower_amc.settings.sources import canonical
    from flower_amc.settings.syntax import parse_value, split_assignment

    pairs = [*map(split_assignment, assignments), *shortcuts.items()]
    return {canonical(key): parse_value(text) for key, text in pairs if text is not None}


def axes_from(over: Sequence[str]) -> dict[str, list[Any]]:
    from flower_amc.settings.sources import canonical
    from flower_amc.settings.syntax import parse_list, split_assignment

    axes = {canonical(key): parse_list(text) for key, text in map(split_assignment, over)}
    if len(axes) < len(over):
        raise InputError("--over names a key twice. Give its values as one list: KEY=A,B,C.")
    return axes


def guarded(command: Command) -> Command:
    """Exit 2 on bad input, 1 on a failure and 130 when stopped, with no traceback."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        take_over_process()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if isinstance(sys.stdout, io.TextIOWrapper):  # for a terminal that has no ±
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with own_run_state():
                command(*args, **kwargs)
        except KeyboardInterrupt:
            click.echo(
                "\nStopped. `flower-amc resume DIR` goes on with a run or a study.", err=True
            )
            sys.exit(130)
        except (click.ClickException, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("FLOWER_AMC_TRACEBACK"):
                raise
            click.echo(f"Error: {explain(error)}", err=True)
            sys.exit(2 if isinstance(error, InputError) else 1)

    return run


def _print_json(result: Any) -> None:
    """In pieces, as it may list millions of frames. A number that is not finite becomes null."""
    encoder = json.JSONEncoder(default=lambda each: getattr(each, "tolist", each.__str__)())
    pieces = (_NOT_FINITE.sub("null", piece) for piece in encoder.iterencode(result))
    while text := "".join(itertools.islice(pieces, 10_000)):
        sys.stdout.write(text)
    print()


def with_result(command: Command) -> Command:
    """Add --json. The command prints for people, and returns its result for programs."""

    @click.option("--json", "as_json", is_flag=True, help="Print only the result, as JSON.")
    @guarded
    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext():
            result = command(**options)
        if as_json:
            _print_json(result)
        if isinstance(result, dict) and (failures := result.get("failures")):
            raise RunError("\n".join(f"{name} failed: {why}" for name, why in failures.items()))

    return run

"""The two failures that users are told of without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A setting, a file or a plug-in cannot be used. Commands exit with 2."""


class RunError(Exception):
    """A run that had started could not go on. Commands exit with 1."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message about a misspelt `name`, or nothing."""
    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean '{matches[0]}'?" if matches else ""

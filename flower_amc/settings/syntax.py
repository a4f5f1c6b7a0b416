"""Settings as people type them: TOML files, KEY=VALUE pairs and lists of values."""

import re
import tomllib
from pathlib import Path
from typing import Any

from flower_amc.errors import InputError

MAX_FILE_BYTES = 10_000_000

_QUOTED = r""""(?:\\.|[^"\\\n])*"|'[^'\n]*'"""
_PLAIN = {"−": "-", "–": "-", "\N{NO-BREAK SPACE}": " "}  # as pasted from a page or a PDF
_PASTED = re.compile(rf"{_QUOTED}|#.*|[{''.join(_PLAIN)}]")
_PAIR = re.compile(rf"\s*([^\s=]+)\s*=\s*({_QUOTED}|\[[^\]]*\]|\S+)\s*")
_LIST_ITEM = re.compile(rf"\s*(?:{_QUOTED}|\[[^\]]*\])\s*(?=,|$)|[^,]+")


def _toml(text: str) -> dict[str, Any]:
    return tomllib.loads(_PASTED.sub(lambda match: _PLAIN.get(match[0], match[0]), text))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is above the 10 MB limit for a settings file.")
        text = path.read_text(encoding="utf-8-sig")
        return _toml(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        place = re.search(r"line (\d+)", str(error))
        line = f": {text.split(chr(10))[int(place[1]) - 1].strip()[:80]}" if place else ""
        raise InputError(f"{path} is not valid TOML. {error}{line}") from error


def parse_value(text: str) -> Any:
    """A TOML value; anything else is a string that needs no quotes."""
    try:
        value = _toml(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()
    return value if isinstance(value, str | int | float | list) else text


def split_assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip() or not value.strip():
        raise InputError(f"'{text}' is not of the form KEY=VALUE.")
    return key.strip(), value.strip()


def parse_list(text: str) -> list[Any]:
    """`A,B,C` as values. Quotes or brackets keep a comma inside one."""
    return [parse_value(item) for item in _LIST_ITEM.findall(text) if item.strip()]


def parse_pairs(text: str) -> dict[str, Any]:
    """`a=1 b="x"`, the form of Flower's run config."""
    pairs, position = {}, 0
    while text[position:].strip():
        match = _PAIR.match(text, position)
        if match is None:
            raise InputError(f"'{text[position:].strip()}' is not of the form KEY=VALUE.")
        pairs[match[1]] = parse_value(match[2])
        position = match.end()
    return pairs


def table_named(text: str) -> tuple[str | None, str | None]:
    """`FILE.csv` or `FILE.csv:column` as its parts. Anything else names no table."""
    match = re.fullmatch(r"(.+\.(?:csv|tsv|txt))(?::(.+))?", text, re.I)
    return (match[1], match[2]) if match else (None, None)

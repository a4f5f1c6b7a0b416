"""Class names that match whatever their spelling: 16QAM, QAM16, 16-qam."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from flower_amc.data.frames import SHARES, Dataset
from flower_amc.errors import InputError, nearest

_ALIASES = {"2psk": "bpsk", "4psk": "qpsk", "bfsk": "2fsk"}
_GUESSES = {"fsk": "2fsk", "apsk": "16apsk"}  # for what a user asks for, never to merge labels
_MODULATION = re.compile(
    r"\d*(a?psk|qam|pam|ask|(cp|g)?fsk)|[do]?[bq]psk|ook|g?msk|(wb|nb)?fm|pm|ofdm|[ul]sb"
    r"|am|(am)?[ds]sb([ws]c)?"
)


def _plain(name: str) -> str:
    plain = re.sub(r"[\s_\-–−]", "", name.casefold())
    plain = re.sub(r"^([a-z]+)(\d+)$", r"\2\1", plain)
    return _ALIASES.get(plain, plain)


@lru_cache(maxsize=4096)
def spelling_free(name: str) -> str:
    """The same for all spellings of a modulation. Any other name stays what it is."""
    name = unicodedata.normalize("NFKC", name)
    return plain if _MODULATION.fullmatch(plain := _plain(name)) else name.strip()


def known_as(name: str, known: Sequence[str]) -> str | None:
    """The class that a user means: the same one, or else the only one that is spelt alike."""

    def loosely(text: str) -> str:
        return text if re.fullmatch(r"-?[\d.]+", text) else _GUESSES.get(_plain(text), _plain(text))

    if name in known:
        return name
    for key in (spelling_free, loosely):
        if len(found := [each for each in known if key(each) == key(name)]) == 1:
            return found[0]
    return None


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted with runs of digits taken as numbers, so that class 2 precedes class 10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(20), name))


def match_classes(wanted: Sequence[str], known: Sequence[str], where: str) -> tuple[str, ...]:
    """The `known` spelling of each `wanted` class."""
    found = {name: known_as(name, known) for name in wanted}
    for name, match in found.items():
        if match is None:
            raise InputError(
                f"data.classes names '{name}', but {where} has {', '.join(known)}."
                f"{nearest(name.upper(), known)}"
            )
    return tuple(dict.fromkeys(filter(None, found.values())))


def joint_classes(each_holders: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """All that any has, in the first one's spelling."""
    names = {spelling_free(name): name for classes in each_holders[::-1] for name in classes}
    return tuple(natural_order(names.values()))


def relabelled(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    """The data set with its labels as indices into `classes`, which must include its own."""
    index_of = {spelling_free(name): at for at, name in enumerate(classes)}
    if new := [name for name in dataset.classes if spelling_free(name) not in index_of]:
        raise InputError(
            f"The data has the class '{new[0]}', but the model has {', '.join(classes)}."
        )
    index = np.array([index_of[spelling_free(name)] for name in dataset.classes])
    parts = {name: getattr(dataset, name) for name in SHARES}
    parts = {name: replace(part, labels=index[part.labels]) for name, part in parts.items()}
    return replace(dataset, classes=classes, **parts)

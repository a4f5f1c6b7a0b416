"""Class names that match whatever their spelling: 16QAM, QAM16, 16-qam."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from flower_amc.data.frames import SHARES, Dataset
from flower_amc.errors import InputError, nearest

_ALIASES = {"2psk": "bpsk", "4psk": "qpsk", "fsk": "2fsk", "bfsk": "2fsk", "apsk": "16apsk"}


def spelling_free(name: str) -> str:
    if re.fullmatch(r"-?[\d.]+", name):
        return name
    plain = re.sub(r"[\s_\-–−]", "", name.casefold())
    plain = re.sub(r"^([a-z]+)(\d+)$", r"\2\1", plain)
    return _ALIASES.get(plain, plain)


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted with runs of digits taken as numbers, so that class 2 precedes class 10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(20), name))


def match_classes(wanted: Sequence[str], known: Sequence[str], where: str) -> tuple[str, ...]:
    """The `known` spelling of each `wanted` class."""
    by_key = {spelling_free(name): name for name in known}
    for name in wanted:
        if spelling_free(name) not in by_key:
            raise InputError(
                f"data.classes names '{name}', but {where} has {', '.join(known)}."
                f"{nearest(name.upper(), known)}"
            )
    return tuple(dict.fromkeys(by_key[spelling_free(name)] for name in wanted))


def joint_classes(each_holders: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """All that any has, in the first one's spelling."""
    names = {spelling_free(name): name for classes in each_holders[::-1] for name in classes}
    return tuple(natural_order(names.values()))


def relabelled(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    """The data set with its labels as indices into `classes`, which must include its own."""
    known = match_classes(dataset.classes, classes, "the model")
    index = np.array([classes.index(name) for name in known])
    parts = {name: getattr(dataset, name) for name in SHARES}
    parts = {name: replace(part, labels=index[part.labels]) for name, part in parts.items()}
    return replace(dataset, classes=classes, **parts)

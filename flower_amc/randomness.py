"""Keyed randomness: a draw depends on what it is for, never on what was drawn before it."""

import hashlib
import math
import random
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

_NOISE_BLOCK = 1 << 16  # small enough for each step's operands to stay in the CPU's cache


def _digest(key: tuple[object, ...]) -> int:
    text = "/".join(map(str, key)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=16).digest(), "little")


def generator(*key: object) -> np.random.Generator:
    """The stream for a key such as (seed, purpose, round, client)."""
    return np.random.Generator(np.random.SFC64(_digest(key)))


def uniform(*key: object) -> float:
    """One number in [0, 1) for a key."""
    return (_digest(key) >> 75) / (1 << 53)


def uniform_rows(key: tuple[object, ...], rows: range, *shape: int) -> np.ndarray:
    """Some rows of a key's endless table of numbers in [0, 1), at the cost of those alone."""
    stream = np.random.PCG64(_digest(key))
    stream.advance(rows.start * math.prod(shape))
    return np.random.Generator(stream).random((len(rows), *shape))


def standard_normal(rng: np.random.Generator, count: int) -> np.ndarray:
    """`count` float32 normal values, by Box-Muller on NumPy's SIMD functions.

    With AVX-512, several times as fast as NumPy's or torch's samplers. The tails reach 6.7 sigma.
    """
    values = np.empty(count + count % 2, np.float32)
    for start in range(0, len(values), _NOISE_BLOCK):
        block = values[start : start + _NOISE_BLOCK]
        half = len(block) // 2
        bits = rng.bit_generator.random_raw(half).view(np.uint32)
        radius = bits[:half].astype(np.float32)
        radius += 0.5
        radius *= 2.0**-32
        np.log(radius, out=radius)
        radius *= -2
        np.sqrt(radius, out=radius)
        angle = bits[half:].view(np.int32).astype(np.float32)
        angle *= np.pi * 2.0**-31
        for wave, part in ((np.cos, block[:half]), (np.sin, block[half:])):
            wave(angle, out=part)
            part *= radius
    return values[:count]


def standard_normal_on(device: torch.device, rng: np.random.Generator, count: int) -> torch.Tensor:
    """As keyed as `rng`, but other values than the host's."""
    own = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    return torch.randn(count, generator=own, device=device, dtype=torch.float32)


class _Thread(threading.local):
    leaves_globals_alone = False


_thread, _drawing = _Thread(), threading.RLock()
_ON_APPLES_GPU = SimpleNamespace(
    manual_seed=torch.mps.manual_seed,
    get_state=torch.mps.get_rng_state,
    set_state=torch.mps.set_rng_state,
)


def leave_globals_alone() -> None:
    """For a thread that works beside others, on code that draws from them only in `drawn_alone`."""
    _thread.leaves_globals_alone = True


def _torch_generators() -> list[Any]:
    on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [
        torch.default_generator,
        *on_gpus,
        *[_ON_APPLES_GPU] * torch.backends.mps.is_available(),
    ]


def _seed_torch(key: tuple[object, ...]) -> None:
    for torch_generator in _torch_generators():
        torch_generator.manual_seed(_digest(key) % 2**63)


def seed_torch(*key: object) -> None:
    """Seed the generators that layers such as dropout draw from."""
    if not _thread.leaves_globals_alone:
        _seed_torch(key)


def seeded_globals(*key: object) -> AbstractContextManager[None]:
    """Key the global generators, for code that uses them, and put them back afterwards."""
    return nullcontext() if _thread.leaves_globals_alone else _seeded(key)


@contextmanager
def drawn_alone(*key: object) -> Iterator[None]:
    """The same in any thread, one at a time."""
    with _drawing, _seeded(key):
        yield


@contextmanager
def _seeded(key: tuple[object, ...]) -> Iterator[None]:
    numpy_random: Any = np.random  # its stubs lack these two documented functions
    python_state, numpy_generator = random.getstate(), numpy_random.get_bit_generator()
    torch_states = [(each, each.get_state()) for each in _torch_generators()]
    random.seed(_digest(key))
    numpy_random.set_bit_generator(np.random.SFC64(_digest(key)))
    _seed_torch(key)
    try:
        yield
    finally:
        random.setstate(python_state)
        numpy_random.set_bit_generator(numpy_generator)
        for each, state in torch_states:
            each.set_state(state)
